"""One function per command. Each raises `lmfmri.errors.InputError` for input it cannot use.

Imports wait until a function is called, which keeps `lmfmri --help` quick.
"""

from __future__ import annotations  # or `inspect.signature` would need the deferred imports

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmfmri.errors import InputError

if TYPE_CHECKING:
    import pandas

    from lmfmri.report.results import Result
    from lmfmri.sweep import Sweep

DEMO_FOLDER = Path("results/demo")
UI_PORT = 5000


def run(
    sweep: Sweep | str | Path,
    out: str | Path | None = None,
    *,
    dry_run: bool = False,
    laptop: bool = False,
    study: str | Path | None = None,
    books: str | Path | None = None,
    wikipedia: str | Path | None = None,
    trials: str | Path | None = None,
) -> list[Result]:
    """Run a sweep or its script, computing only what `out` lacks. Returns results, best first.

    `study` and `trials` replace the sweep's. Either of `books` and `wikipedia` replaces both.
    """
    from lmfmri.sweep.driver import run_sweep, show_plan
    from lmfmri.sweep.laptop import at_laptop_size
    from lmfmri.sweep.script import load_sweep

    if isinstance(sweep, str | Path):
        sweep = load_sweep(Path(sweep))
    if study is not None:
        sweep = sweep.changed(study=study)
    if trials is not None:
        sweep = sweep.changed(erp=dict(sweep.erp or {}) | {"trials": trials})
    if books is not None or wikipedia is not None:
        sources = {"books": books, "wikipedia": wikipedia}
        sweep = sweep.changed(corpus=dict(sweep.corpus or {}) | sources)
    if laptop:
        sweep = at_laptop_size(sweep)
    out = f"{os.environ.get('LMFMRI_RESULTS') or 'results'}/{sweep.name}" if out is None else out
    if dry_run:
        show_plan(sweep, out)
        return []
    return run_sweep(sweep, out)


def score(
    study: str | Path, models: str | Path | Sequence[str | Path], out: str | Path, **settings: Any
) -> list[Result]:
    """Score existing models against a study. `settings` are those of `Sweep`."""
    from lmfmri.sweep import Sweep

    return run(Sweep(study=Path(study), models=_names(models), **{"name": "score"} | settings), out)


def export(
    study: str | Path,
    model: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    story: str | Path | None = None,
    text: str | Path | None = None,
    subjects: Sequence[str] = (),
    **settings: Any,
) -> Path:
    """Fit a model to all runs, and write each subject's weights. Returns their folder.

    With the word timings of a new `story`, and perhaps its `text`, predictions are added.
    Several models or designs get a folder each, and the one that holds them is returned.
    `settings` are those of `Sweep`.
    """
    from lmfmri.sweep import Sweep
    from lmfmri.sweep.export import export_models

    if text is not None and story is None:
        raise InputError("A text needs the story's word timings too.")
    sweep = Sweep(study=Path(study), models=_names(model), **settings)
    words, transcript = (None if path is None else Path(path) for path in (story, text))
    first, *others = export_models(sweep, out, words, transcript, subjects)
    return first.parent if others else first


def surprisal(
    sentences: str | Path,
    model: str | Path,
    out: str | Path | None = None,
    *,
    corpus: str | Path | None = None,
    corrected: bool = True,
) -> pandas.DataFrame:
    """Return, and write to `out`, each word's surprisal in nats. The file has a sentence a line.

    The model "ngram:ORDER" is first fitted to `corpus`. A word that a model does not know is NaN.
    """
    from lmfmri.data.sentences import check_output, read_sentences, word_table, write_words
    from lmfmri.models.sources import load_model
    from lmfmri.models.surprisal import word_surprisal
    from lmfmri.terminal import note
    from lmfmri.training.ngram import fit_to_files
    from lmfmri.training.settings import parse_ngram

    lines, ngram = read_sentences(Path(sentences)), parse_ngram(str(model))
    if (ngram is None) != (corpus is None):
        raise InputError("The model ngram:ORDER needs a corpus, and no other model takes one.")
    if out is not None:
        check_output(Path(out))
    loaded = fit_to_files(Path(corpus), ngram.order) if ngram and corpus else load_model(str(model))
    if (values := word_surprisal(loaded, lines, corrected=corrected)) is None:
        raise InputError(
            f"{model} gives no surprisal. That takes a causal model with a start token."
        )
    table = word_table(lines, values)
    if unknown := int(table["surprisal"].isna().sum()):
        note(f"{unknown:,} of {len(table):,} words are unknown to the model, and have no value.")
    if out is not None:
        write_words(Path(out), table)
    return table


def erp(
    trials: str | Path, predictors: str | Sequence[str], out: str | Path, **settings: Any
) -> pandas.DataFrame:
    """Compare columns of a trial table as predictors, and return `erp_loo.parquet`.

    `settings` are those of `Erp`, but only the items model is fitted unless `models` is given.
    """
    import pandas

    from lmfmri.sweep import Erp, Sweep

    names = (predictors,) if isinstance(predictors, str) else tuple(predictors)
    given: dict[str, Any] = {"models": ["items"], **settings}
    run(Sweep(name="erp", erp=Erp(trials=Path(trials), predictors=names, **given)), out)
    return pandas.read_parquet(_views(out) / "erp_loo.parquet")


def demo(out: str | Path = DEMO_FOLDER) -> list[Result]:
    """Simulate a corpus, an fMRI study and ERPs, and run a small sweep. Needs no network."""
    from lmfmri.sweep.demo import demo_sweep

    return run(demo_sweep(out), out)


def fetch(
    name: str,
    to: str | Path | None = None,
    *,
    language: str | None = None,
    subjects: Sequence[str] = (),
    size_mb: float | None = None,
    mirror: str | None = None,
) -> Path:
    """Download into `to`, by default data/NAME. Returns the study, the trials or the corpus.

    `language` and `subjects` are for studies, and `size_mb` for corpora. Calling again resumes.
    """
    from lmfmri.corpus.fetch import CORPORA, fetch_corpus
    from lmfmri.data.datasets import STUDIES, fetch_study
    from lmfmri.data.frank import fetch_frank

    if name not in (known := [*STUDIES, "frank2015", *CORPORA]):
        raise InputError(f"There is nothing named {name!r} to fetch. Try {', '.join(known)}.")
    if (size_mb is not None and name not in CORPORA) or (
        (language or subjects) and name not in STUDIES
    ):
        raise InputError(
            "A language and subjects can be chosen for a study, and a size for a corpus."
        )
    if "://" in str(to):
        raise InputError(f"Files are fetched to a local folder, not {to}.")
    folder = Path("data", name) if to is None else Path(to).expanduser()
    try:
        if name in STUDIES:
            return fetch_study(name, folder, language, subjects, mirror)
        if name == "frank2015":
            return fetch_frank(folder, mirror)
        fetch_corpus(name, folder, size_mb, mirror)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from None
    return folder


def report(
    out: str | Path,
    *,
    correction: str | None = None,
    level: float | None = None,
    contrasts: Sequence[tuple[str, str]] = (),
) -> Path:
    """Rebuild the tables, maps, figures, HTML page and MLflow view of a folder from its store.

    `correction` and `level` replace the sweep's for this once. `contrasts` join the folder's for
    good. Returns the page.
    """
    from lmfmri.report.views import rebuild_views

    given = {"correction": correction, "level": level}
    return rebuild_views(out, {k: v for k, v in given.items() if v is not None}, contrasts)


def status(out: str | Path) -> dict[str, str]:
    """Print and return the state of each part of the last sweep: done, running, failed, missing."""
    from lmfmri.sweep.ledger import show_status

    return show_status(out)


def clean(
    out: str | Path,
    *,
    confirm: bool | Callable[[], bool] = False,
    earlier: bool = False,
    trained: bool = False,
) -> int:
    """Print what no result uses any more, and return its size in bytes. If confirmed, free it.

    `earlier` also deletes the results in earlier/, and `trained` the models that no result lists.
    """
    from lmfmri.sweep.clean import clean

    ask = confirm if callable(confirm) else lambda: confirm
    return clean(out, ask, earlier=earlier, trained=trained)


def ui(out: str | Path, port: int = UI_PORT) -> None:
    """Serve the MLflow UI on loopback, until interrupted. An S3 store's views are made first."""
    from lmfmri.report.ui import serve
    from lmfmri.report.views import rebuild_views

    if str(out).startswith("s3://"):
        rebuild_views(out, {}, force=False)
    serve(_views(out), port)


def _names(models: str | Path | Sequence[str | Path]) -> list[Any]:
    return list(dict.fromkeys(map(str, [models] if isinstance(models, str | Path) else models)))


def _views(out: str | Path) -> Path:
    from lmfmri.store.places import split_output

    return split_output(out)[0]
