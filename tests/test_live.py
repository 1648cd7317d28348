"""MLflow during a sweep: a folder's own database, a real server, and one that never answers."""

import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from builders import COMMAND
from ordeal import wait_for
from test_trials import TINY, make_sweep

from lmfmri import api
from lmfmri.actors.resources import Resources
from lmfmri.errors import IncompleteSweepError
from lmfmri.events import Scored, Trained
from lmfmri.store import Store
from lmfmri.store.lease import hold
from lmfmri.sweep import Training, evaluation
from lmfmri.sweep.status import Ledger
from lmfmri.tracking import live
from lmfmri.tracking.database import QUIET_MLFLOW, local_uri, open_client
from lmfmri.tracking.runs import RunRecord

pytestmark = pytest.mark.usefixtures("shared_ray")

PLAIN = {"controls": {"gain": False, "shifts": 0}}


@pytest.fixture
def mlflow_server(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", "--backend-store-uri=sqlite:///server.db"]
    environment = os.environ | QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    (folder := tmp_path / "server").mkdir()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command, cwd=folder, env=environment, start_new_session=True, **quiet
    ) as server:
        try:
            with socket.socket() as probe:
                wait_for(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
            requests.get(f"http://127.0.0.1:{port}/health", timeout=120)
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            yield open_client(f"http://127.0.0.1:{port}")
        finally:
            os.killpg(server.pid, 15)


def runs(client):
    found = client.search_runs(
        [each.experiment_id for each in client.search_experiments()], run_view_type=3
    )
    assert len({run.info.run_name for run in found}) == len(found)
    return {run.info.run_name: run for run in found}


def steps(client, run, metric):
    return sorted(point.step for point in client.get_metric_history(run.info.run_id, metric))


def test_a_server_follows_a_training_that_holds_every_cpu(
    study, books, tmp_path, mlflow_server, monkeypatch
):
    monkeypatch.setattr(evaluation, "_GATHER_SECONDS", 1)
    models = [
        Training(family="lstm", name="wild", learning_rate=1e6, **TINY),
        Training(family="lstm", **TINY | {"epochs": 90}),
    ]
    sweep = make_sweep(
        study, books, models, checkpoints=2, resources=Resources(trial_cpus=2), **PLAIN
    )

    def watch():
        """Return the run as it was when its first brain score appeared."""
        while not ((run := runs(mlflow_server).get("lstm")) and "brain_score" in run.data.metrics):
            time.sleep(0.5)
        return run, steps(mlflow_server, run, "validation_loss")

    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        with pytest.raises(IncompleteSweepError):
            api.run(sweep, out := tmp_path / "out")
        early, early_steps = watching.result()
    last, wild = (runs(mlflow_server)[name] for name in ("lstm", "wild"))
    (result,) = api.run(sweep.changed(models=models[1:]), out)
    assert (early.info.status, early.info.run_id) == ("RUNNING", last.info.run_id)
    assert "perplexity" in early.data.metrics
    assert 0 < len(early_steps) < len(result.curves["validation_loss"])
    assert last.info.status == "FINISHED"
    for metric in ("validation_loss", "brain_score", "perplexity"):
        assert steps(mlflow_server, last, metric) == [step for step, _ in result.curves[metric]]
    assert (wild.info.status, wild.data.tags["failure"][:11]) == ("FAILED", "It diverged")
    assert "report.html" in [file.path for file in mlflow_server.list_artifacts(last.info.run_id)]
    assert last.data.tags["report"].endswith(f"{last.info.run_id}/artifacts")


def test_a_server_that_never_answers_does_not_stop_a_sweep(study, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(live, "_PATIENCE_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{mute.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        assert len(api.score(study, "word-rate", tmp_path, **PLAIN)) == 1
    assert "too slow to wait for" in capsys.readouterr().err


def test_an_interrupted_sweep_goes_on_in_the_same_run(tmp_path):
    store = Store(tmp_path / "store")
    for n_points in (2, 4):
        with live.Tracker(tmp_path, store, "mine") as tracker:
            tracker.expect("a", [RunRecord("a", "its key")])
            tracker.on_event(
                Trained("a", 0, 9, {"loss": [(n, 1 / (n + 1)) for n in range(n_points)]})
            )
            tracker.on_event(Scored("a", "a", 0, {"gain": 0.5}))
    client = open_client(local_uri(tmp_path))
    (run,) = runs(client).values()
    assert run.info.status == "KILLED"
    assert (steps(client, run, "loss"), steps(client, run, "gain")) == ([0, 1, 2, 3], [0])


def test_the_ui_shows_a_sweep_that_is_writing_to_a_bucket(aws, tmp_path, monkeypatch):
    aws.client("s3").create_bucket(Bucket="lab")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    store, folder = Store("s3://lab/a/store"), tmp_path / "elsewhere"
    with hold(store), live.Tracker(folder, store, "mine") as tracker:
        Ledger(store, "mine", folder).save()
        command = [*COMMAND, "ui", "s3://lab/a", "--port", "0"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as ui:
            try:
                server, number = re.search(
                    r"(http://\S+)/#/experiments/(\d+)/", ui.stdout.readline()
                ).groups()
                tracker.expect("a", [RunRecord("a", "its key")])
                tracker.on_event(Scored("a", "a", 0, {"gain": 0.5}))
                client = open_client(server)
                (run,) = wait_for(lambda: client.search_runs([number], "metrics.gain > 0"))
            finally:
                ui.terminate()
    assert run.info.status == "RUNNING"
