"""Every view of an output folder, made from its store alone: the reports, and MLflow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmfmri.errors import InputError
from lmfmri.outputs import open_outputs
from lmfmri.report.folder import write_reports
from lmfmri.results import Results
from lmfmri.results.contrasts import check_pairs
from lmfmri.stats.group import Statistics
from lmfmri.store import Store, make_key
from lmfmri.store.lease import holder
from lmfmri.store.places import split_output
from lmfmri.sweep.status import last_sweep
from lmfmri.terminal import note
from lmfmri.tracking.database import Target
from lmfmri.tracking.live import Tracker
from lmfmri.tracking.sync import sync
from lmfmri.tracking.ui import serve


def write_views(
    out: Path,
    store: Store,
    statistics: dict[str, Any] | None = None,
    *,
    force: bool = False,
    tracker: Tracker | None = None,
) -> Results:
    """Write what is missing or outdated, and return the results. A sweep gives its `tracker`."""
    with open_outputs(out) as outputs:
        if not (results := Results.load(store, statistics or {})).name:
            raise InputError(f"{out} has no whole results left. Run its sweep again.")
        reports = write_reports(outputs, results, force=force)
    if tracker:
        tracker.finish(reports)
    else:
        sync(Target(out, store.id), reports)
    return results


def rebuild_views(
    out: str | Path,
    statistics: dict[str, Any],
    contrasts: Sequence[tuple[str, str]] = (),
    *,
    force: bool = True,
) -> Path:
    """Write the views again. `statistics` hold for this once, and `contrasts` from now on."""
    folder, results = split_output(out)[0], Results.open(out)
    pairs = Statistics(**statistics, contrasts=tuple(contrasts)).contrasts
    check_pairs(pairs, results)
    for pair in pairs:
        results.store.write_json(make_key("contrast", pair=pair), pair)
    write_views(folder, results.store, statistics, force=force)
    note(f"The report is {folder / 'report.html'}.")
    return folder / "report.html"


def show_runs(out: str | Path, port: int) -> None:
    """Serve the runs of a sweep that is running on this machine, or else the stored results'."""
    folder, address = split_output(out)
    is_remote = address.startswith("s3://")
    if is_remote or (folder / "store").is_dir():
        store = Store(address, create=False)
        running = last_sweep(store) if holder(store) else {}
        own = Path(running.get("folder", "")) if is_remote else folder
        if running.get("folder") and (own.is_dir() or not is_remote):
            return serve(own, port, running["name"])
    if is_remote:
        rebuild_views(out, {}, force=False)
    return serve(folder, port)
