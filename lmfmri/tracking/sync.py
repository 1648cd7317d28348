"""Bringing MLflow up to date with a folder's results. This mends whatever a live sweep missed."""

import os
import shutil
from pathlib import Path
from typing import Any

from lmfmri.errors import TrackingError
from lmfmri.outputs import open_outputs
from lmfmri.report.folder import Report
from lmfmri.store import make_key
from lmfmri.tracking.database import Target, database_state, public_address
from lmfmri.tracking.experiment import UPLOADED_TAG, Experiment
from lmfmri.tracking.runs import RunRecord, describe_experiments

type Logged = list[tuple[RunRecord, Any]]


def sync(target: Target, reports: list[Report]) -> None:
    """Give every result of these reports its finished run and its artifacts."""
    out, key = target.out, make_key("report", of=[report.key for report in reports])
    if not target.server:
        with open_outputs(out) as outputs:
            if outputs.about("artifacts") == [key, database_state(out)]:
                return
    experiments = describe_experiments(out, reports)
    logged: Logged = []
    try:
        with target.writing() as client:
            for name, records in experiments.items():
                logged += Experiment(client, name, target.store_id, target.location).finish(records)
            if target.server:
                _upload(client, target.server, logged, key)
    except Exception as error:  # MLflow lets its database's and its server's errors through
        damaged = f"If {out / 'mlflow.db'} is damaged, move it away; then"
        raise TrackingError(
            f"The results are stored, but MLflow could not be written ({str(error)[:300]}). "
            f"{'When it is back' if target.server else damaged} run `lmfmri report {out}`."
        ) from error
    if not target.server:
        with (
            open_outputs(out) as outputs,
            outputs.writing("artifacts", [key, database_state(out)]) as draft,
        ):
            for record, run in logged:
                for name, file in (record.own_files | record.shared_files).items():
                    _link(file, draft / "artifacts" / run.info.run_id / "artifacts" / name)


def _link(file: Path, path: Path) -> None:
    """Give a file a second name, which takes no room. MLflow does not follow symbolic links."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file, path)
    except OSError:  # some file systems have no hard links
        shutil.copyfile(file, path)


def _upload(client: Any, server: str, logged: Logged, key: str) -> None:
    """Send each run its own files. A report's shared ones go to one run, to which all link."""
    by_report: dict[str, Logged] = {}
    for record, run in logged:
        by_report.setdefault(record.folder, []).append((record, run))
    for members in by_report.values():
        shared = {name: file for each, _ in members for name, file in each.shared_files.items()}
        holder = min((run.info for _, run in members), key=lambda info: info.start_time)
        link = f"{public_address(server)}/#/experiments/{holder.experiment_id}/runs/{holder.run_id}"
        for record, run in members:
            if run.data.tags.get(UPLOADED_TAG) == key:
                continue
            for name, file in (record.own_files | (shared if run.info is holder else {})).items():
                client.log_artifact(run.info.run_id, str(file), name.rpartition("/")[0] or None)
            client.set_tag(run.info.run_id, "report", f"{link}/artifacts")
            client.set_tag(run.info.run_id, UPLOADED_TAG, key)
