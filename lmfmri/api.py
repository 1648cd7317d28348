"""One function per command. Each raises `lmfmri.errors.InputError` for input it cannot use.

Imports wait until a function is called, which keeps `lmfmri --help` quick.
"""

from __future__ import annotations  # or `inspect.signature` would need the deferred imports

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmfmri.errors import InputError

if TYPE_CHECKING:
    import pandas

    from lmfmri.models.functions import InMemory
    from lmfmri.results import Results
    from lmfmri.sweep import Sweep

    type Models = str | Path | InMemory | Sequence[str | Path | InMemory]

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
) -> Results:
    """Run a sweep or its script, computing only what `out` lacks.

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
        return show_plan(sweep, out)
    return run_sweep(sweep, out)


def score(study: str | Path, models: Models, out: str | Path, **settings: Any) -> Results:
    """Score existing models against a study. `settings` are those of `Sweep`."""
    from lmfmri.sweep import Sweep

    return run(Sweep(study=Path(study), models=_names(models), **{"name": "score"} | settings), out)


def export(
    study: str | Path,
    model: Models,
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
    model: str | Path | InMemory,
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
    if isinstance(model, str | Path):
        loaded = (
            fit_to_files(Path(corpus), ngram.order) if ngram and corpus else load_model(str(model))
        )
        values = word_surprisal(loaded, lines, corrected=corrected)
    else:
        with model.open() as loaded:
            values = word_surprisal(loaded, lines, corrected=corrected)
    if values is None:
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
    from lmfmri.sweep import Erp, Sweep

    names = (predictors,) if isinstance(predictors, str) else tuple(predictors)
    given: dict[str, Any] = {"models": ["items"], **settings}
    return run(Sweep(name="erp", erp=Erp(trials=Path(trials), predictors=names, **given)), out).erp


def demo(out: str | Path = DEMO_FOLDER) -> Results:
    """Simulate a corpus, an fMRI study and ERPs, and run a small sweep. Needs no network."""
    from lmfmri.sweep.demo import demo_sweep

    return run(demo_sweep(out), out)


def fetch(
    name: str,
    to: str | Path | None = None,
    *,
    language: str | None = None,
    subjects: Sequence[str] = (),
    stories: Sequence[str] = (),
    size_mb: float | None = None,
    mirror: str | None = None,
) -> Path:
    """Download into `to`, by default data/NAME. Returns the study, the trials or the corpus.

    `language` and `subjects` are for studies, `stories` for lebel, and `size_mb` for corpora.
    Calling again resumes.
    """
    from lmfmri import datasets

    options = {"language": language, "subjects": subjects or None, "size_mb": size_mb}
    return datasets.fetch(name, to, mirror, stories=stories or None, **options)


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
    from lmfmri.sweep.views import rebuild_views

    given = {"correction": correction, "level": level}
    return rebuild_views(out, {k: v for k, v in given.items() if v is not None}, contrasts)


def status(out: str | Path) -> dict[str, str]:
    """Print and return the state of each part of the last sweep: done, running, failed, missing."""
    from lmfmri.sweep.status import show_status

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
    """Serve the MLflow UI on loopback, until interrupted. A sweep may be running meanwhile."""
    from lmfmri.sweep.views import show_runs

    show_runs(out, port)


def _names(models: Models) -> list[Any]:
    """Return one or several models as a list, with paths as names and no name twice."""
    listed = models if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    named = [str(model) if isinstance(model, Path) else model for model in listed]
    return list({model if isinstance(model, str) else id(model): model for model in named}.values())
