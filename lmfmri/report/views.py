"""Every view of an output folder, rebuilt from its store alone."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lmfmri.errors import InputError
from lmfmri.outputs import Outputs, open_outputs
from lmfmri.report.comparison import COMPARISON, Comparison
from lmfmri.report.contrasts import check_pairs, find_contrasts
from lmfmri.report.earlier import EARLIER, earlier_key, load_earlier
from lmfmri.report.files import folder_name, write_scores
from lmfmri.report.results import Result
from lmfmri.report.runs import Run, describe_runs
from lmfmri.report.scoreboard import LATEST, Scoreboard
from lmfmri.report.tracking import log_runs
from lmfmri.stats.group import Statistics
from lmfmri.store import Store, make_key
from lmfmri.store.places import split_output
from lmfmri.terminal import note, progress

type Files = dict[str, list[str]]  # each file of a report, and the models that a figure shows


@dataclass(frozen=True)
class _View:
    """One report with its tables. `folder` is within the output, and empty for the latest."""

    folder: str
    scores: Scoreboard | None
    comparison: Comparison | None

    @property
    def title(self) -> str:
        return next(record.name for record in (self.scores, self.comparison) if record)


def rebuild_views(
    out: str | Path,
    statistics: dict[str, Any],
    contrasts: Sequence[tuple[str, str]] = (),
    *,
    force: bool = True,
) -> Path:
    """Write the views again. `statistics` hold for this once, and `contrasts` from now on."""
    folder, address = split_output(out)
    store = Store(address, create=False)
    if not (store.has(LATEST) or store.has(COMPARISON)):
        raise InputError(f"{out} holds no results. Give the --out folder of a finished sweep.")
    if pairs := Statistics(**statistics, contrasts=tuple(contrasts)).contrasts:
        latest = Scoreboard.load_latest(store)
        check_pairs(pairs, latest.results if latest else [])
        for pair in pairs:
            store.write_json(make_key("contrast", pair=pair), pair)
    write_views(folder, store, statistics, force=force)
    note(f"The report is {folder / 'report.html'}.")
    return folder / "report.html"


def write_views(
    out: Path, store: Store, statistics: dict[str, Any] | None = None, *, force: bool = False
) -> list[Result]:
    """Write whatever is missing or outdated, and return the latest brain scores."""
    with open_outputs(out) as outputs:
        stored, views = load_earlier(store), []
        for number, record in stored.items():
            scores = record if isinstance(record, Scoreboard) else None
            comparison = record if isinstance(record, Comparison) else None
            view = _make_view(store, earlier_key(number), scores, comparison, {})
            if view.scores or view.comparison:
                views.append(view)
        records = Scoreboard.load_latest(store), Comparison.load_latest(store)
        latest = _make_view(store, "", *records, statistics or {})
        if not (latest.scores or latest.comparison):
            raise InputError(f"{out} has no whole results left. Run its sweep again.")
        # The earlier reports come first, so that no number is ever missing from the folder.
        shown = [(view, _write_view(outputs, store, view, [], force=False)) for view in views]
        shown.append((latest, _write_view(outputs, store, latest, views, force=force)))
        _remove_earlier_views(outputs, keep=stored)
        key = make_key("report", of=[about["key"] for _, about in shown])
        log_runs(outputs, store, lambda: _experiments(out, store, shown), key)
    return latest.scores.results if latest.scores else []


def _remove_earlier_views(outputs: Outputs, *, keep: Iterable[int]) -> None:
    """Delete the files of the earlier results that the store no longer lists."""
    wanted = set(map(earlier_key, keep))
    for group in outputs.groups:
        if group.startswith(f"{EARLIER}/") and group.rpartition("/")[0] not in wanted:
            outputs.remove(group)


def _make_view(
    store: Store,
    folder: str,
    scores: Scoreboard | None,
    comparison: Comparison | None,
    statistics: dict[str, Any],
) -> _View:
    """Leave out what has lost its arrays, and add the contrasts that `report` was asked for."""
    if comparison and store.missing(comparison.keys):
        note(f"The ERP comparison of {comparison.name} is not shown. Run that again.")
        comparison = None
    if scores is None:
        return _View(folder, None, comparison)
    intact = scores.intact(store)
    names = intact.by_name.keys()
    if lost := sorted(scores.by_name.keys() - names):
        report = Path(folder, "report.html")
        note(f"Left out of {report} until they are scored again: {', '.join(lost)}.")
    asked = sorted(tuple(store.read_json(key)) for key in store.keys("contrast"))
    pairs = dict.fromkeys([*scores.analysis.statistics.contrasts, *asked])
    settings = dict(scores.analysis.statistics) | statistics
    settings["contrasts"] = [pair for pair in pairs if set(pair) <= names]
    analysis = replace(intact.analysis, statistics=Statistics(**settings))
    return _View(folder, replace(intact, analysis=analysis) if names else None, comparison)


def _write_view(
    outputs: Outputs, store: Store, view: _View, earlier: list[_View], *, force: bool
) -> dict[str, Any]:
    """Return the `key` of what the report was made from, and its `files`."""
    links = {f"{each.folder}/report.html": _describe(each) for each in earlier}
    records = [record and record.to_json() for record in (view.scores, view.comparison)]
    key = make_key("report", of=json.dumps([records, links]))
    # The table gives each checkpoint's address, which changes when the folder moves.
    group, made_from = f"{view.folder}/scores", [key, store.place.address]
    if view.scores and (force or outputs.about(group) != made_from):
        with outputs.writing(group, made_from) as draft:
            write_scores(draft / view.folder, store, view.scores.results)
    group = f"{view.folder}/report"
    about: dict[str, Any] = outputs.about(group) or {}
    if force or about.get("key") != key:
        title = f"Writing the report in {view.folder}" if view.folder else "Writing the report"
        about = {"key": key}
        with progress(title, 1), outputs.writing(group, about) as draft:
            about["files"] = _write_report(draft / view.folder, store, view, links)
    return about


def _describe(view: _View) -> str:
    if view.scores:
        study = view.scores.analysis.facts["study"]
        return f"{view.title}: {len(view.scores.results)} brain scores on {study}"
    return f"{view.title}: an ERP comparison"


def _write_report(out: Path, store: Store, view: _View, links: dict[str, str]) -> Files:
    import matplotlib

    from lmfmri.report.charts import STYLE
    from lmfmri.report.page import Page

    out.mkdir(parents=True, exist_ok=True)
    page, scores = Page(out, links=links), view.scores
    with matplotlib.rc_context(STYLE):
        if scores:
            from lmfmri.report.contents import Contents

            if scores.failed:
                page.notes.append(f"These failed: {', '.join(scores.failed)}.")
            contrasts = find_contrasts(scores.results, scores.analysis.statistics.contrasts)
            Contents(page, store, scores.analysis, scores.results).write(contrasts)
        if view.comparison:
            from lmfmri.report.erp_contents import add_comparison

            add_comparison(page, store, view.comparison)
    page.save(f"{view.title} ({view.folder})" if view.folder else view.title)
    files = sorted(path for path in out.rglob("*") if path.is_file())
    return {path.relative_to(out).as_posix(): page.figures.get(path, []) for path in files}


def _experiments(
    out: Path, store: Store, shown: list[tuple[_View, dict[str, Any]]]
) -> dict[str, list[Run]]:
    """Return each sweep's runs, the latest first. A result that later reports repeat has one."""
    experiments: dict[str, list[Run]] = {}
    by_name: dict[tuple[str, str], list[Run]] = {}
    for view, about in reversed(shown):
        scores, comparison = view.scores, view.comparison
        scored, compared = describe_runs(store, scores.results if scores else [], comparison)
        listed = {
            name: {run.name: run for run in scored if run.name in models}
            for name, models in (scores.listed if scores else {}).items()
        }
        if comparison:
            listed.setdefault(comparison.name, {}).update({run.name: run for run in compared})
        for name, runs in listed.items():
            for run in runs.values():
                later = by_name.setdefault((name, run.name), [])
                if not any(each.covers(run) for each in later):
                    run.folder = view.folder
                    run.artifacts = _artifacts(out / view.folder, about["files"], run.name)
                    later.append(run)
                    experiments.setdefault(name, []).append(run)
    return experiments


def _artifacts(folder: Path, files: Files, model: str) -> list[Path]:
    own_map = f"maps/{folder_name(model)}/mean_r"
    return [folder / n for n, models in files.items() if model in models or n.startswith(own_map)]
