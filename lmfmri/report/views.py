"""Every view of an output folder, rebuilt from its store alone."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lmfmri.errors import InputError
from lmfmri.report.analysis import LATEST, load_latest
from lmfmri.report.contrasts import find_contrasts
from lmfmri.report.files import folder_name, write_scores
from lmfmri.report.results import Result, load_results
from lmfmri.report.tracking import log_results
from lmfmri.stats.group import Statistics
from lmfmri.store import Store, make_key
from lmfmri.terminal import note, progress

_WRITTEN = "written.json"  # what the last report was made from, and the files that it made


def rebuild_views(out: Path, statistics: dict[str, Any]) -> Path:
    if not (out / "store" / LATEST).is_file():
        raise InputError(f"{out} holds no results. Give the --out folder of a finished sweep.")
    write_views(out, Store(out / "store"), statistics, force=True)
    note(f"The report is {out / 'report.html'}.")
    return out / "report.html"


def write_views(
    out: Path, store: Store, statistics: dict[str, Any] | None = None, *, force: bool = False
) -> list[Result]:
    """Return the results shown: the latest sweep's, and earlier ones of the same analysis."""
    analysis, listed, failed = load_latest(store)
    planned = tuple(pair for pair in analysis.statistics.contrasts if not set(pair) & set(failed))
    settings = dict(analysis.statistics) | {"contrasts": planned} | (statistics or {})
    analysis = replace(analysis, statistics=Statistics(**settings))
    stored = [result for result in load_results(store) if result.model not in failed]
    results = [result for result in stored if result.analysis == analysis.key]
    contrasts = find_contrasts(results, analysis.statistics.contrasts)
    if outdated := [result.model for result in stored if result.analysis != analysis.key]:
        note(
            f"Not listed, since they were scored on other data or settings: {', '.join(outdated)}."
        )
    write_scores(out, store, results)

    described = json.dumps([asdict(result) for result in results])
    key = make_key(
        "report",
        of=store.read_json(LATEST),
        results=described,
        statistics=analysis.statistics.model_dump(),
    )
    before = store.read_json(_WRITTEN) if store.has(_WRITTEN) else {"key": None, "files": {}}
    files: dict[str, list[str]] = before["files"]
    if force or before["key"] != key or not all((out / name).exists() for name in files):
        with progress("Writing the report", 1):
            from lmfmri.report.contents import Contents

            contents = Contents(out, store, analysis, results)
            contents.write(contrasts, [f"These models failed: {', '.join(failed)}."] * bool(failed))
        written = contents.page.written + contents.maps.written
        files = {
            str(path.relative_to(out)): contents.page.figures.get(path, []) for path in written
        }
        for stale in (out / name for name in before["files"].keys() - files.keys()):
            if stale.resolve().is_relative_to(out.resolve()):
                stale.unlink(missing_ok=True)
        store.write_json(_WRITTEN, {"key": key, "files": files})

    def artifacts(model: str) -> list[Path]:
        own_map = f"maps/{folder_name(model)}/mean_r"
        return [
            out / name
            for name, models in files.items()
            if model in models or name.startswith(own_map)
        ]

    logged = [result for result in results if result.model in listed]
    log_results(
        out, store, analysis.name, logged, {r.model: artifacts(r.model) for r in logged}, key
    )
    return results
