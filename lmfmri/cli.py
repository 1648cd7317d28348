"""The `lmfmri` command: arguments in, one call to `lmfmri.api` out."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from lmfmri import api
from lmfmri.errors import InputError, LmfmriError

app = typer.Typer(
    help="Which language models predict the brain, and why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_OUT = Option(
    metavar="DIR", help="A folder or s3://BUCKET/PREFIX. What it already holds is reused."
)


@app.command()
def demo(out: Annotated[str, _OUT] = str(api.DEMO_FOLDER)) -> None:
    """Train and score small models on a simulated study. Needs no network."""
    api.demo(out)


@app.command()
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


@app.command()
def score(
    study: Annotated[Path, Argument(help="A study.yaml, or a BIDS folder.")],
    model: Annotated[
        list[str],
        Option(
            metavar="M",
            help="A Hugging Face name or folder, a checkpoint, untrained:NAME, random or "
            "word-rate. Repeat it for more.",
        ),
    ],
    out: Annotated[str, _OUT],
    context_sentences: Annotated[
        int | None, Option(help="Earlier sentences that a model reads; by default, all that fit.")
    ] = None,
    context_tokens: Annotated[int, Option(help="The longest window that a model reads.")] = 512,
    criterion: Annotated[str, Option(help="The score that chooses alpha: r or r2.")] = "r",
    voxels: Annotated[
        str, Option(help="The voxels of a brain score: srm25, srm25-all-runs, all, or a mask file.")
    ] = "srm25",
    actors: Annotated[int | None, Option(help="By default, one per GPU or CPU.")] = None,
    memory_gb: Annotated[float | None, Option(help="Each actor's budget; by default, 4.")] = None,
) -> None:
    """Score models against an fMRI study."""
    given = {"actors": actors, "memory_gb": memory_gb}
    resources = {key: value for key, value in given.items() if value is not None}
    context = {"sentences": context_sentences, "tokens": context_tokens}
    api.score(
        study, model, out, context=context, criterion=criterion, voxels=voxels, resources=resources
    )


@app.command()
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


@app.command()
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
    given = {
        "columns": dict(text.partition("=")[::2] for text in column or []),
        "components": component,
        "covariates": covariate and [name for name in covariate if name != "none"],
        "models": ["items", "paper"] if model == ["both"] else model,
        "subsets": subset and [share for share in subset if share],
    }
    settings = {key: value for key, value in given.items() if value is not None}
    api.erp(trials, predictor, out, selection=selection, **settings)


@app.command()
def fetch(
    name: Annotated[
        str,
        Argument(
            help="A study: lpp, lpp-average, alice. ERP trials: frank2015. A corpus: gutenberg, "
            "wikipedia, wikitext2."
        ),
    ],
    to: Annotated[str | None, Option(metavar="DIR", help="By default, data/NAME.")] = None,
    language: Annotated[str | None, Option(help="For lpp: english, french or chinese.")] = None,
    subject: Annotated[list[str] | None, Option(help="Only this one. Repeat it for more.")] = None,
    size_mb: Annotated[
        float | None,
        Option(help="Stop a corpus after this much. By default, what the paper's sets need."),
    ] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="Use this host instead.")] = None,
) -> None:
    """Download a study, ERP trials or a training corpus. Running it again resumes."""
    api.fetch(name, to, language=language, subjects=subject or (), size_mb=size_mb, mirror=mirror)


@app.command()
def report(
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a sweep.")],
    correction: Annotated[str | None, Option(help="bonferroni, fdr or permutation.")] = None,
    level: Annotated[float | None, Option(help="The corrected significance level.")] = None,
    contrast: Annotated[
        tuple[str, str] | None, Option(metavar="A B", help="Also test model A minus model B.")
    ] = None,
) -> None:
    """Rebuild a folder's report, maps and tables."""
    api.report(folder, correction=correction, level=level, contrasts=[contrast] if contrast else [])


@app.command()
def status(
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a sweep.")],
) -> None:
    """Show what a sweep has done, is doing, has failed at and still lacks."""
    api.status(folder)


@app.command()
def ui(
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a sweep.")],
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
