"""The files of an output folder that show its results: scores, report, tables, figures and maps."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lmfmri.outputs import EARLIER, Outputs
from lmfmri.results import Results
from lmfmri.results.earlier import earlier_key, load_earlier
from lmfmri.store import make_key
from lmfmri.terminal import progress


@dataclass(frozen=True)
class Report:
    """A written report. `files` has each file within its folder, and the models that it shows."""

    results: Results
    key: str
    files: dict[str, list[str]]


def write_reports(outputs: Outputs, latest: Results, *, force: bool) -> list[Report]:
    """Write whatever is missing or outdated, the latest report last. `force` always writes that."""
    # The earlier reports come first, so that no number is ever missing from the folder.
    reports = [_write(outputs, each, force=False) for each in latest.earlier.values()]
    reports.append(_write(outputs, latest, force=force))
    listed = set(map(earlier_key, load_earlier(latest.store)))
    for group in outputs.groups:
        if group.startswith(f"{EARLIER}/") and group.rpartition("/")[0] not in listed:
            outputs.remove(group)
    return reports


def _write(outputs: Outputs, results: Results, *, force: bool) -> Report:
    folder = results.folder
    links = {f"{each.folder}/report.html": _describe(each) for each in results.earlier.values()}
    records = [record and record.to_json() for record in (results.scoreboard, results.comparison)]
    key = make_key("report", of=json.dumps([records, links]))
    # The table gives each checkpoint's address, which changes when the folder moves.
    group, made_from = f"{folder}/scores", [key, results.store.place.address]
    if results and (force or outputs.about(group) != made_from):
        with outputs.writing(group, made_from) as draft:
            (draft / folder).mkdir(parents=True, exist_ok=True)
            results.scores.to_parquet(draft / folder / "scores.parquet", index=False)
            results.comparisons.to_parquet(draft / folder / "comparisons.parquet", index=False)
    about: dict[str, Any] = outputs.about(f"{folder}/report") or {}
    if force or about.get("key") != key:
        title, about = (
            f"Writing the report in {folder}" if folder else "Writing the report",
            {"key": key},
        )
        with progress(title, 1), outputs.writing(f"{folder}/report", about) as draft:
            about["files"] = _write_page(draft / folder, results, links)
    return Report(results, key, about["files"])


def _describe(results: Results) -> str:
    if results:
        return f"{results.name}: {len(results)} brain scores on {results.analysis.facts['study']}"
    return f"{results.name}: an ERP comparison"


def _write_page(out: Path, results: Results, links: dict[str, str]) -> dict[str, list[str]]:
    import matplotlib

    from lmfmri.report.figures.charts import STYLE
    from lmfmri.report.page import Page
    from lmfmri.report.sections.answer import answer
    from lmfmri.report.sections.brains import add_brain_scores
    from lmfmri.report.sections.erp import add_comparison

    out.mkdir(parents=True, exist_ok=True)
    page = Page(out, results, links=links)
    with matplotlib.rc_context(STYLE):
        if results:
            add_brain_scores(page)
        if results.comparison:
            add_comparison(page, results.comparison)
    page.summaries = answer(results)
    page.save(f"{results.name} ({results.folder})" if results.folder else results.name)
    files = sorted(path for path in out.rglob("*") if path.is_file())
    return {path.relative_to(out).as_posix(): page.figures.get(path, []) for path in files}
