"""Every view of an output folder, rebuilt from its store alone."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lmfmri.errors import InputError
from lmfmri.report.analysis import LATEST, Analysis, load_latest
from lmfmri.report.comparison import COMPARISON, Comparison, load_comparison
from lmfmri.report.contrasts import Contrast, find_contrasts
from lmfmri.report.files import folder_name, write_scores
from lmfmri.report.results import Result, load_results
from lmfmri.report.runs import Run, describe_runs
from lmfmri.report.tracking import log_runs
from lmfmri.stats.group import Statistics
from lmfmri.store import Store, make_key
from lmfmri.terminal import note, progress

Files = dict[str, list[str]]  # each file of the report, and the models that a figure shows

_WRITTEN = "written.json"  # what the last report was made from, and the files that it made


@dataclass(frozen=True)
class _Scores:
    """The latest fMRI sweep's results, and earlier ones of the same analysis."""

    analysis: Analysis | None = None
    results: list[Result] = field(default_factory=list)
    listed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    contrasts: list[Contrast] = field(default_factory=list)


def rebuild_views(out: Path, statistics: dict[str, Any]) -> Path:
    if not any((out / "store" / name).is_file() for name in (LATEST, COMPARISON)):
        raise InputError(f"{out} holds no results. Give the --out folder of a finished sweep.")
    write_views(out, Store(out / "store"), statistics, force=True)
    note(f"The report is {out / 'report.html'}.")
    return out / "report.html"


def write_views(
    out: Path, store: Store, statistics: dict[str, Any] | None = None, *, force: bool = False
) -> list[Result]:
    """Return the brain scores shown."""
    scores = _load_scores(store, statistics or {}) if store.has(LATEST) else _Scores()
    comparison = load_comparison(store) if store.has(COMPARISON) else None
    if scores.results:
        write_scores(out, store, scores.results)
    records = [store.read_json(name) for name in (LATEST, COMPARISON) if store.has(name)]
    key = make_key(
        "report",
        of=json.dumps([records, [asdict(result) for result in scores.results]]),
        statistics=scores.analysis and scores.analysis.statistics.model_dump(),
    )
    before = store.read_json(_WRITTEN) if store.has(_WRITTEN) else {"key": None, "files": {}}
    files: Files = before["files"]
    if force or before["key"] != key or not all((out / name).exists() for name in files):
        with progress("Writing the report", 1):
            files = _write_report(out, store, scores, comparison)
        for stale in (out / name for name in before["files"].keys() - files.keys()):
            if stale.resolve().is_relative_to(out.resolve()):
                stale.unlink(missing_ok=True)
        store.write_json(_WRITTEN, {"key": key, "files": files})

    def artifacts(model: str) -> list[Path]:
        own_map = f"maps/{folder_name(model)}/mean_r"
        return [out / n for n, models in files.items() if model in models or n.startswith(own_map)]

    experiments: dict[str, dict[str, Run]] = {}
    both = describe_runs(store, scores.results, scores.listed, comparison)
    for record, runs in zip((scores.analysis, comparison), both, strict=True):
        if record:
            experiments.setdefault(record.name, {}).update({run.name: run for run in runs})
    for name, by_name in experiments.items():
        log_runs(out, store, name, list(by_name.values()), artifacts, key)
    return scores.results


def _load_scores(store: Store, statistics: dict[str, Any]) -> _Scores:
    analysis, listed, failed = load_latest(store)
    planned = tuple(pair for pair in analysis.statistics.contrasts if not set(pair) & set(failed))
    settings = dict(analysis.statistics) | {"contrasts": planned} | statistics
    analysis = replace(analysis, statistics=Statistics(**settings))
    stored = [result for result in load_results(store) if result.model not in failed]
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
        if scores.analysis:
            from lmfmri.report.contents import Contents

            Contents(page, store, scores.analysis, scores.results).write(scores.contrasts)
        if comparison:
            from lmfmri.report.erp_contents import add_comparison

            add_comparison(page, store, comparison)
    page.save(next(record.name for record in (scores.analysis, comparison) if record))
    return {str(path.relative_to(out)): page.figures.get(path, []) for path in page.written}
