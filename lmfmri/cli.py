"""The `lmfmri` command: arguments in, one call to `lmfmri.api` out."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from lmfmri import api
from lmfmri.errors import InputError, LmfmriError

app = typer.Typer(
    help="Which language models predict the brain, and why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class _Command(TyperCommand):
    """Refuses a second value for an option that takes one, which would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            if given.count(option) > 1 and not (
                option.multiple or getattr(option, "is_flag", False)
            ):
                raise InputError(f"{option.opts[0]} takes one value, but was given more than once.")
        return super().parse_args(ctx, args)


_OUT = Option(
    metavar="DIR", help="A folder or s3://BUCKET/PREFIX. What it already holds is reused."
)


@app.command(cls=_Command)
def demo(out: Annotated[str, _OUT] = str(api.DEMO_FOLDER)) -> None:
    """Train and score small models on a simulated study. Needs no network."""
    api.demo(out)


@app.command(cls=_Command)
def run(
    script: Annotated[Path, Argument(help="A script that defines `sweep`.")],
    out: Annotated[str | None, _OUT] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the work, and do none.")] = False,
    laptop: Annotated[bool, Option("--laptop", help="Shrink the models and the corpus.")] = False,
    study: Annotated[Path | None, Option(help="Use this study.yaml instead.")] = None,
    books: Annotated[Path | None, Option(help="Train on this folder of books instead.")] = None,
    wikipedia: Annotated[Path | None, Option(help="Train on these articles instead.")] = None,
    trials: Annotated[Path | None, Option(help="Use these ERP trials instead.")] = None,
) -> None:
    """Run a sweep script."""
    inputs = {"study": study, "books": books, "wikipedia": wikipedia, "trials": trials}
    api.run(script, out, dry_run=dry_run, laptop=laptop, **inputs)


def _axis(text: str) -> Any:
    return Option(help=text, rich_help_panel="Design (the first value named is the default)")


def _control(text: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Controls", **more)


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


_Study = Annotated[Path, Argument(help="A study.yaml, or a BIDS folder.")]
_Folder = Annotated[str, Argument(metavar="DIR", help="The --out folder of a sweep.")]
_Tokens = Annotated[list[int] | None, _axis("The longest window that a model reads: 512.")]
_Sentences = Annotated[list[int] | None, _axis("Earlier sentences that it reads: all that fit.")]
_Pooling = Annotated[list[str] | None, _axis("Over sub-words: mean, or sum, first, last.")]
_Positions = Annotated[
    list[str] | None, _axis("A word's place in its window: centred takes its effect away; or raw.")
]
_Event = Annotated[list[str] | None, _axis("A word's time: offset, or onset, midpoint.")]
_Hrf = Annotated[list[str] | None, _axis("spm, or glover, or fir (delays of 2 to 8 s).")]
_Trim = Annotated[list[int] | None, _axis("Scans left out at each end of each run: 0.")]
_Precision = Annotated[str, Option(help="float32 or bfloat16; auto goes by the model's size.")]
_Memory = Annotated[float | None, Option(help="Each solver's budget; by default, what it needs.")]
_ERP_MODELS = {"both": ["items", "paper"]}
_Models = Annotated[
    list[str],
    Option(
        metavar="M",
        help="A Hugging Face name or folder, a checkpoint, untrained:NAME, features:FILES, random "
        "or word-rate. Repeat it for more.",
    ),
]


@app.command(cls=_Command)
def score(
    study: _Study,
    model: _Models,
    out: Annotated[str, _OUT],
    gain: Annotated[bool, _control("Measure the gain over the nuisance model.")] = True,
    shifts: Annotated[int, _control("Draws of the null for p-values; 0 for none.")] = 199,
    layers: Annotated[bool, _control("Also score each layer alone.", "--layers")] = False,
    partition: Annotated[
        list[tuple[str, str]] | None,
        _control("Partition variance between two models. Repeat it for more.", metavar="A B"),
    ] = None,
    subject_maps: Annotated[bool, _control("Test each subject's map.", "--subject-maps")] = False,
    whole_maps: Annotated[
        bool, _control("Score layers outside the voxel set too.", "--whole-maps")
    ] = False,
    seeds: Annotated[int, _control("Draws of each untrained model.")] = 1,
    context_tokens: _Tokens = None,
    context_sentences: _Sentences = None,
    pooling: _Pooling = None,
    positions: _Positions = None,
    event: _Event = None,
    hrf: _Hrf = None,
    trim: _Trim = None,
    alpha: Annotated[
        list[float] | None, Option(help="A fixed grid, one value at a time. The default widens.")
    ] = None,
    alpha_choice: Annotated[
        str | None,
        Option(help="shared among voxels, or by voxel, which is the default with --alpha."),
    ] = None,
    criterion: Annotated[str, Option(help="The score that chooses alpha: r or r2.")] = "r",
    voxels: Annotated[
        str, Option(help="The voxels of a brain score: srm25, srm25-all-runs, all, or a mask file.")
    ] = "srm25",
    precision: _Precision = "auto",
    actors: Annotated[int | None, Option(help="By default, one per GPU or CPU.")] = None,
    memory_gb: _Memory = None,
) -> None:
    """Score models against a study. Repeat an option of the design to try each value."""
    from lmfmri.sweep import design_grid

    axes = _given(context_tokens=context_tokens, context_sentences=context_sentences, trim=trim)
    axes |= _given(pooling=pooling, positions=positions, event=event, hrf=hrf)
    controls = {"gain": gain, "shifts": shifts, "layers": layers, "subject_maps": subject_maps}
    api.score(
        study,
        [*model, *(name for pair in partition or [] for name in pair)],
        out,
        designs=design_grid(**axes),
        controls=controls | {"partitions": partition or [], "whole_maps": whole_maps},
        seeds=seeds,
        alphas=alpha,
        alpha_choice=alpha_choice,
        criterion=criterion,
        voxels=voxels,
        precision=precision,
        resources=_given(actors=actors, memory_gb=memory_gb),
    )


@app.command(cls=_Command)
def export(
    study: _Study,
    model: _Models,
    out: Annotated[str, _OUT],
    story: Annotated[Path | None, Option(help="The word timings of a story to predict.")] = None,
    text: Annotated[Path | None, Option(help="That story's punctuated transcript.")] = None,
    subject: Annotated[list[str] | None, Option(help="Only this one. Repeat it for more.")] = None,
    context_tokens: _Tokens = None,
    context_sentences: _Sentences = None,
    pooling: _Pooling = None,
    positions: _Positions = None,
    event: _Event = None,
    hrf: _Hrf = None,
    trim: _Trim = None,
    precision: _Precision = "auto",
    memory_gb: _Memory = None,
) -> None:
    """Fit a model to all runs, and write its weights and its predictions for a new story."""
    from lmfmri.sweep import design_grid

    axes = _given(context_tokens=context_tokens, context_sentences=context_sentences, trim=trim)
    axes |= _given(pooling=pooling, positions=positions, event=event, hrf=hrf)
    api.export(
        study,
        model,
        out,
        story=story,
        text=text,
        subjects=subject or (),
        designs=design_grid(**axes),
        precision=precision,
        resources=_given(memory_gb=memory_gb),
    )


@app.command(cls=_Command)
def surprisal(
    sentences: Annotated[Path, Argument(help="A text file with one sentence on each line.")],
    model: Annotated[
        str,
        Option(metavar="M", help="A causal Hugging Face model, a checkpoint, or ngram:ORDER."),
    ],
    out: Annotated[Path, Option(metavar="FILE.csv", help="One row per word.")],
    corpus: Annotated[Path | None, Option(help="The text to which an n-gram is fitted.")] = None,
    correction: Annotated[
        bool, Option(help="Give each word the cost of its end, not that of the word before.")
    ] = True,
) -> None:
    """Write each word's surprisal in nats."""
    api.surprisal(sentences, model, out, corpus=corpus, corrected=correction)


@app.command(cls=_Command)
def erp(
    trials: Annotated[Path, Argument(help="A long or wide table, or stimuli_erp.mat.")],
    predictor: Annotated[list[str], Option(metavar="COLUMN", help="Repeat it for more.")],
    out: Annotated[str, _OUT],
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=COLUMN", help="Your heading for a role, as in participant=subj."),
    ] = None,
    component: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="An amplitude column of a wide table.")
    ] = None,
    covariate: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="By default frequency, length, position and baseline, where present; or none.",
        ),
    ] = None,
    model: Annotated[
        list[str] | None, Option(help="items (the default) or paper; or both.")
    ] = None,
    selection: Annotated[str, Option(help="clean, or paper to keep rejected trials.")] = "clean",
    subset: Annotated[
        list[float] | None, Option(help="Refit on this share, by default 0.5; 0 for no refit.")
    ] = None,
) -> None:
    """Compare predictors of ERP amplitudes in a Bayesian model."""
    columns: dict[str, str] = {}
    for role, _, heading in (text.partition("=") for text in column or []):
        if columns.setdefault(role, heading) != heading:
            raise InputError(f"--column gives {role} more than once: {columns[role]}, {heading}.")
    given = {
        "columns": columns,
        "components": component,
        "covariates": covariate and [name for name in covariate if name != "none"],
        "models": model and list(dict.fromkeys(n for m in model for n in _ERP_MODELS.get(m, [m]))),
        "subsets": subset and [share for share in subset if share],
    }
    api.erp(trials, predictor, out, selection=selection, **_given(**given))


@app.command(cls=_Command)
def fetch(
    name: Annotated[
        str,
        Argument(
            help="A study: lpp, lpp-average, alice, lebel. ERP trials: frank2015. A corpus: "
            "gutenberg, wikipedia, wikitext2."
        ),
    ],
    to: Annotated[str | None, Option(metavar="DIR", help="By default, data/NAME.")] = None,
    language: Annotated[str | None, Option(help="For lpp: english, french or chinese.")] = None,
    subject: Annotated[list[str] | None, Option(help="Only this one. Repeat it for more.")] = None,
    story: Annotated[list[str] | None, Option(help="For lebel: only this one. Repeat it.")] = None,
    size_mb: Annotated[
        float | None,
        Option(help="Stop a corpus after this much. By default, what the paper's sets need."),
    ] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="Use this host instead.")] = None,
) -> None:
    """Download a study, ERP trials or a training corpus. Running it again resumes."""
    api.fetch(
        name,
        to,
        language=language,
        subjects=subject or (),
        stories=story or (),
        size_mb=size_mb,
        mirror=mirror,
    )


@app.command(cls=_Command)
def report(
    folder: _Folder,
    correction: Annotated[str | None, Option(help="bonferroni, fdr or permutation.")] = None,
    level: Annotated[float | None, Option(help="The corrected significance level.")] = None,
    contrast: Annotated[
        list[tuple[str, str]] | None,
        Option(metavar="A B", help="Also test model A minus model B. Repeat it for more."),
    ] = None,
) -> None:
    """Rebuild a folder's report, maps and tables."""
    api.report(folder, correction=correction, level=level, contrasts=contrast or [])


@app.command(cls=_Command)
def status(
    folder: _Folder,
) -> None:
    """Show what a sweep has done, is doing, has failed at and still lacks."""
    api.status(folder)


@app.command(cls=_Command)
def clean(
    folder: _Folder,
    yes: Annotated[bool, Option("--yes", "-y", help="Free it without asking.")] = False,
    earlier: Annotated[
        bool, Option("--earlier", help="Delete the results in earlier/ too.")
    ] = False,
    trained: Annotated[
        bool, Option("--trained", help="Free trained models that no result lists too.")
    ] = False,
) -> None:
    """Show what no result uses any more and, when confirmed, free it."""
    api.clean(folder, confirm=yes or _ask_to_free, earlier=earlier, trained=trained)


def _ask_to_free() -> bool:
    try:
        return input("Free them? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


@app.command(cls=_Command)
def ui(
    folder: _Folder,
    port: Annotated[int, Option(help="0 takes any free port.")] = api.UI_PORT,
) -> None:
    """Compare a folder's runs in MLflow."""
    api.ui(folder, port)


def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that child processes end too
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="lmfmri")
    except (LmfmriError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
