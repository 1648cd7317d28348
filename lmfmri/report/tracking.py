"""The MLflow view: one flat run per model, written by the driver alone."""

import json
import math
import os
import shutil
import time
from collections.abc import Callable
from typing import Any

from lmfmri.errors import TrackingError
from lmfmri.outputs import Outputs
from lmfmri.report.database import (
    STORE_TAG,
    VIEW_TAG,
    artifact_root,
    database_state,
    open_client,
    open_database,
)
from lmfmri.report.runs import Run
from lmfmri.store import Store

_VIEW_STATE = {
    "orderByKey": "metrics.`brain_score`",
    "orderByAsc": False,
    "selectedColumns": [
        *(f"metrics.`{name}`" for name in ("brain_score", "p_score", "gain", "p_gain")),
        *(f"metrics.`{name}`" for name in ("perplexity", "bits_per_byte")),
        *(f"metrics.`{name}`" for name in ("elpd_loo", "elpd_diff", "elpd_dse")),
        *(f"params.`{name}`" for name in ("family", "trained", "masked", "voxel_set")),
        "tags.`data`",
    ],
}
_MODEL, _CONTENT, _REPORT = "lmfmri.model", "lmfmri.content", "lmfmri.report"
_NAME = "lmfmri.name"  # the name that lmfmri last gave a run; any other is the user's


def log_runs(
    outputs: Outputs, store: Store, describe: Callable[[], dict[str, list[Run]]], report_key: str
) -> None:
    """Bring the experiments up to date. `describe` gives their runs, if there is anything to do."""
    out, remote = outputs.folder, os.environ.get("MLFLOW_TRACKING_URI")
    if not remote and outputs.about("artifacts") == [report_key, database_state(out)]:
        return
    experiments, logged = describe(), []
    try:
        client = open_client(remote) if remote else open_database(out)
        for name, runs in experiments.items():
            experiment = _experiment(client, name, None if remote else artifact_root(out))
            logged += _log_experiment(client, experiment, store, runs)
        if remote:
            _upload_artifacts(client, logged, report_key)
    except Exception as error:  # MLflow lets its database's and its server's errors through
        damaged = f"If {out / 'mlflow.db'} is damaged, move it away; then"
        raise TrackingError(
            f"The results are stored, but MLflow could not be written ({str(error)[:300]}). "
            f"{'When it is back' if remote else damaged} run the sweep again, or `lmfmri report`."
        ) from error
    if not remote:
        with outputs.writing("artifacts", [report_key, database_state(out)]) as draft:
            for run, own in logged:
                (folder := draft / "artifacts" / own.info.run_id / "artifacts").mkdir(parents=True)
                for file in run.artifacts:
                    shutil.copyfile(file, folder / file.name)


def _experiment(client: Any, name: str, location: str | None) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        tags = {"mlflow.experimentKind": "custom_model_development"}
        tags[VIEW_TAG] = json.dumps(_VIEW_STATE)
        return str(client.create_experiment(name, location, tags))
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def _log_experiment(
    client: Any, experiment: str, store: Store, runs: list[Run]
) -> list[tuple[Run, Any]]:
    """Return each run with its record in MLflow.

    MLflow cannot change a parameter or a point. So a result that has grown, as by a gain, gets a
    new record, which inherits the name and tags of the old. A record of other numbers stays.
    """
    ours = f"tags.`{STORE_TAG}` = '{store.id}'"
    found = client.search_runs([experiment], ours, max_results=50_000)
    whole = {each.data.tags[_CONTENT]: each for each in found if each.info.status == "FINISHED"}
    logged = [(run, whole[run.digest]) for run in runs if run.digest in whole]
    matched = {own.info.run_id for _, own in logged}
    spare: dict[str, list[Any]] = {run.name: [] for run in runs}
    for each in found:
        if each.info.run_id not in matched and each.data.tags[_MODEL] in spare:
            spare[each.data.tags[_MODEL]].append(each)

    heirs = []
    for run in runs:
        if run.digest not in whole:
            outgrown = [each for each in spare[run.name] if run.continues(each.data.metrics)]
            spare[run.name] = [each for each in spare[run.name] if each not in outgrown]
            heirs.append((run, outgrown))
    for run, outgrown in reversed(heirs):  # the newest run is listed first, so the best goes last
        logged.append((run, _create_run(client, experiment, store, run, outgrown)))
    for run, own in logged:
        _label(client, own, run.folder)
    for others in spare.values():
        for own in others:
            _label(client, own, "earlier")
    return logged


def _create_run(client: Any, experiment: str, store: Store, run: Run, outgrown: list[Any]) -> Any:
    from mlflow.entities import Metric, Param

    tags = {"data": "real", "mlflow.runName": run.name}
    for old in reversed(outgrown):
        tags |= {name: value for name, value in old.data.tags.items() if name != _REPORT}
    tags |= {STORE_TAG: store.id, _MODEL: run.name, _CONTENT: run.digest}
    if run.simulated:
        tags["data"] = "simulated"
    own, now = client.create_run(experiment, tags=tags), int(time.time() * 1000)
    metrics = [
        Metric(key, value, now, step)
        for key, points in run.series.items()
        for step, value in points
        if math.isfinite(value)
    ]
    params = [Param(key, str(value)) for key, value in run.params.items()]
    client.log_batch(own.info.run_id, metrics, params)
    for old in outgrown:
        client.set_terminated(old.info.run_id)
        client.delete_run(old.info.run_id)
    client.set_terminated(own.info.run_id)  # last, so that an interrupted one is made again
    return own


def _label(client: Any, own: Any, folder: str) -> None:
    """Name an earlier result's run after its folder, unless the user has renamed it."""
    model = own.data.tags[_MODEL]
    given, wanted = own.data.tags.get(_NAME, model), f"{model} ({folder})" if folder else model
    if given != wanted:
        if own.info.run_name == given:
            client.update_run(own.info.run_id, name=wanted)
        client.set_tag(own.info.run_id, _NAME, wanted)


def _upload_artifacts(client: Any, logged: list[tuple[Run, Any]], report_key: str) -> None:
    for run, own in logged:
        if own.data.tags.get(_REPORT) != report_key:
            for file in run.artifacts:
                client.log_artifact(own.info.run_id, str(file))
            client.set_tag(own.info.run_id, _REPORT, report_key)
