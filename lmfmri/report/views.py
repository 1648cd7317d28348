"""Every view of an output folder, rebuilt from its store alone."""

import fcntl
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lmfmri.drafts import replacing
from lmfmri.errors import InputError
from lmfmri.report.analysis import LATEST, Analysis, load_latest
from lmfmri.report.comparison import COMPARISON, Comparison, load_comparison
from lmfmri.report.contrasts import Contrast, find_contrasts
from lmfmri.report.files import folder_name, write_scores
from lmfmri.report.results import Result, load_results
from lmfmri.report.runs import describe_runs
from lmfmri.report.tracking import database_state, log_runs
from lmfmri.stats.group import Statistics
from lmfmri.store import Store, make_key
from lmfmri.store.places import split_output
from lmfmri.terminal import note, progress

type Files = dict[str, list[str]]  # each file of the report, and the models that a figure shows

_WRITTEN = ".written.json"  # what the last report was made from, and the files that it made


@dataclass(frozen=True)
class _Scores:
    """The latest fMRI sweep's results, and earlier ones of the same analysis."""

    analysis: Analysis | None = None
    results: list[Result] = field(default_factory=list)
    listed: dict[str, list[str]] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)
    contrasts: list[Contrast] = field(default_factory=list)


def rebuild_views(out: str | Path, statistics: dict[str, Any], *, force: bool = True) -> Path:
    folder, address = split_output(out)
    store = Store(address, create=False)
    if not (store.has(LATEST) or store.has(COMPARISON)):
        raise InputError(f"{out} holds no results. Give the --out folder of a finished sweep.")
    write_views(folder, store, statistics, force=force)
    note(f"The report is {folder / 'report.html'}.")
    return folder / "report.html"


def write_views(
    out: Path, store: Store, statistics: dict[str, Any] | None = None, *, force: bool = False
) -> list[Result]:
    """Return the brain scores shown. A second writer of the same folder waits its turn."""
    out.mkdir(parents=True, exist_ok=True)
    with (out / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _write_views(out, store, statistics or {}, force)


def _write_views(out: Path, store: Store, statistics: dict[str, Any], force: bool) -> list[Result]:
    scores = _load_scores(store, statistics) if store.has(LATEST) else _Scores()
    comparison = load_comparison(store) if store.has(COMPARISON) else None
    if comparison and store.missing(comparison.keys):
        note(f"The ERP comparison of {comparison.name} is not shown. Run that again.")
        comparison = None
    if scores.results:
        write_scores(out, store, scores.results)
    records = [store.read_json(name) for name in (LATEST, COMPARISON) if store.has(name)]
    key = make_key(
        "report",
        of=json.dumps([records, [asdict(result) for result in scores.results]]),
        statistics=scores.analysis and scores.analysis.statistics.model_dump(),
    )
    before: dict[str, Any] = {"key": None, "files": {}}
    with suppress(FileNotFoundError, ValueError):
        before |= json.loads((out / _WRITTEN).read_bytes())
    files: Files = before["files"]
    if force or before["key"] != key or not all((out / name).exists() for name in files):
        with progress("Writing the report", 1):
            files = _write_report(out, store, scores, comparison)
        for stale in (out / name for name in before["files"].keys() - files.keys()):
            if stale.resolve().is_relative_to(out.resolve()):
                stale.unlink(missing_ok=True)
        before = _remember(out, {"key": key, "files": files})
    if (state := database_state(out)) is None or state != before.get("database"):
        _log(out, store, scores, comparison, files, key)
        _remember(out, before | {"database": database_state(out)})
    return scores.results


def _remember(out: Path, written: dict[str, Any]) -> dict[str, Any]:
    with replacing(out / _WRITTEN) as draft:
        draft.write_text(json.dumps(written))
    return written


def _log(
    out: Path, store: Store, scores: _Scores, comparison: Comparison | None, files: Files, key: str
) -> None:
    def artifacts(model: str) -> list[Path]:
        own_map = f"maps/{folder_name(model)}/mean_r"
        return [out / n for n, models in files.items() if model in models or n.startswith(own_map)]

    scored, compared = describe_runs(store, scores.results, comparison)
    experiments = {
        name: {run.name: run for run in scored if run.name in models}
        for name, models in scores.listed.items()
    }
    if comparison:
        experiments.setdefault(comparison.name, {}).update({run.name: run for run in compared})
    log_runs(
        out,
        store,
        {n: list(runs.values()) for n, runs in experiments.items() if runs},
        artifacts,
        key,
    )


def _load_scores(store: Store, statistics: dict[str, Any]) -> _Scores:
    analysis, listed, failed = load_latest(store)
    planned = tuple(pair for pair in analysis.statistics.contrasts if not set(pair) & set(failed))
    settings = dict(analysis.statistics) | {"contrasts": planned} | statistics
    analysis = replace(analysis, statistics=Statistics(**settings))
    partitions = [each for each in analysis.partitions if store.has(each[2])]
    analysis = replace(analysis, partitions=partitions)
    stored = [result for result in load_results(store) if result.model not in failed]
    if lost := [result.model for result in stored if store.missing(result.summaries.values())]:
        note(f"Not listed until they are scored again: {', '.join(lost)}.")
        stored = [result for result in stored if result.model not in lost]
    results = [result for result in stored if result.analysis == analysis.key]
    contrasts = find_contrasts(results, analysis.statistics.contrasts)
    if outdated := [result.model for result in stored if result.analysis != analysis.key]:
        note(
            f"Not listed, since they were scored on other data or settings: {', '.join(outdated)}."
        )
    return _Scores(analysis, results, listed, failed, contrasts)


def _write_report(out: Path, store: Store, scores: _Scores, comparison: Comparison | None) -> Files:
    import matplotlib

    from lmfmri.report.charts import STYLE
    from lmfmri.report.page import Page

    page = Page(out, notes=[f"These failed: {', '.join(scores.failed)}."] * bool(scores.failed))
    with matplotlib.rc_context(STYLE):
        if scores.analysis and scores.results:
            from lmfmri.report.contents import Contents

            Contents(page, store, scores.analysis, scores.results).write(scores.contrasts)
        if comparison:
            from lmfmri.report.erp_contents import add_comparison

            add_comparison(page, store, comparison)
    page.save(next(record.name for record in (scores.analysis, comparison) if record))
    return {str(path.relative_to(out)): page.figures.get(path, []) for path in page.written}
