"""The MLflow view: one flat run per model, written by the driver alone."""

import hashlib
import json
import logging
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lmfmri.drafts import replacing
from lmfmri.errors import TrackingError
from lmfmri.report.runs import Run
from lmfmri.store import Store

QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
VIEW = "lmfmri"  # a saved view of the runs table, which otherwise hides every metric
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
_REPORT = "lmfmri.report"
_STORE, _MODEL, _CONTENT = "lmfmri.store", "lmfmri.model", "lmfmri.content"


def local_uri(out: Path) -> str:
    """Name the folder's database, which is made if need be.

    Its tables are made in a draft, since MLflow cannot finish a migration that was interrupted.
    """
    if not (database := out.resolve() / "mlflow.db").exists():
        with replacing(database) as draft:
            draft.write_bytes(b"")
            open_client(_uri(draft, time.time_ns())).search_experiments()
    return _uri(database, database.stat().st_ino)


def _uri(database: Path, identity: int) -> str:
    """MLflow keeps one connection per URI, even to a deleted file, so the URI tells files apart."""
    return f"sqlite:///{quote(str(database))}?timeout=30.{identity}"


def database_state(out: Path) -> list[int] | None:
    """What changes whenever the folder's database does; None if it is absent or unused."""
    if os.environ.get("MLFLOW_TRACKING_URI") or not (out / "mlflow.db").exists():
        return None
    stat = (out / "mlflow.db").stat()
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns]


def open_client(uri: str) -> Any:
    os.environ.update(QUIET_MLFLOW)  # read when MLflow is imported
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # its own seven take minutes
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    return MlflowClient(uri)


def log_runs(
    out: Path,
    store: Store,
    experiments: dict[str, list[Run]],
    artifacts: Callable[[str], list[Path]],
    report_key: str,
) -> None:
    """Bring the experiments up to date.

    A run whose result has changed is replaced. Its artifacts are renewed with each new report.
    """
    remote = os.environ.get("MLFLOW_TRACKING_URI")
    try:
        client = open_client(remote or local_uri(out))
        for name, runs in experiments.items():
            location = None if remote else (out.resolve() / "artifacts").as_uri()
            _log_experiment(
                client, _experiment(client, name, location), store, runs, artifacts, report_key
            )
    except Exception as error:  # MLflow lets its database's and its server's errors through
        remedy = (
            "When it is back" if remote else f"If {out / 'mlflow.db'} is damaged, delete it; then"
        )
        raise TrackingError(
            f"The results are stored, but MLflow could not be written ({str(error)[:300]}). "
            f"{remedy} run the sweep again, or `lmfmri report`."
        ) from error


def _experiment(client: Any, name: str, location: str | None) -> Any:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        tags = {"mlflow.experimentKind": "custom_model_development"}
        tags[f"mlflow.sharedViewState.{VIEW}"] = json.dumps(_VIEW_STATE)
        experiment = client.get_experiment(client.create_experiment(name, location, tags))
    elif experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment


def _log_experiment(
    client: Any,
    experiment: Any,
    store: Store,
    runs: list[Run],
    artifacts: Callable[[str], list[Path]],
    report_key: str,
) -> None:
    ours = f"tags.`{_STORE}` = '{store.id}'"
    found = client.search_runs([experiment.experiment_id], ours, max_results=50_000)
    logged = {each.data.tags[_MODEL]: each for each in found}
    for run in reversed(runs):  # the newest run is listed first, so the best goes last
        content = hashlib.sha256(json.dumps(vars(run), sort_keys=True).encode()).hexdigest()
        own = logged.get(run.name)
        if own and (own.data.tags[_CONTENT] != content or own.info.status != "FINISHED"):
            client.set_terminated(own.info.run_id)
            client.delete_run(own.info.run_id)
            own = None
        if own is None:
            tags = {_STORE: store.id, _MODEL: run.name, _CONTENT: content}
            tags["data"] = "simulated" if run.simulated else "real"
            own = client.create_run(experiment.experiment_id, tags=tags, run_name=run.name)
            _fill_run(client, own.info.run_id, run)
        if own.data.tags.get(_REPORT) != report_key:
            for file in artifacts(run.name):
                client.log_artifact(own.info.run_id, str(file))
            client.set_tag(own.info.run_id, _REPORT, report_key)


def _fill_run(client: Any, run_id: str, run: Run) -> None:
    from mlflow.entities import Metric, Param

    now = int(time.time() * 1000)
    metrics = [
        Metric(key, value, now, step)
        for key, points in run.series.items()
        for step, value in points
        if math.isfinite(value)
    ]
    client.log_batch(run_id, metrics, [Param(key, str(v)) for key, v in run.params.items()])
    client.set_terminated(run_id)
