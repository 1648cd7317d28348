"""The MLflow UI for an output folder, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from lmfmri.errors import InputError, LmfmriError
from lmfmri.guard import guarded
from lmfmri.outputs import locked
from lmfmri.tracking.database import (
    QUIET_MLFLOW,
    VIEW,
    VIEW_TAG,
    artifact_root,
    local_uri,
    open_database,
)
from lmfmri.tracking.experiment import Experiment

HOST = "127.0.0.1"


def serve(out: Path, port: int, sweep: str | None = None) -> None:
    """Serve until interrupted, printing the link once it works. Port 0 takes any free port.

    The link is to the experiment of a running `sweep`, or else to the latest.
    """
    if not (sweep or (out / "mlflow.db").is_file()):
        raise InputError(f"{out} has no mlflow.db. Give the --out folder of a sweep.")
    try:
        with socket.create_server((HOST, port)) as probe:
            port = probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Choose another.") from None
    link = f"http://{HOST}:{port}/{_runs_page(out, sweep)}"
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", local_uri(out)]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    environment = os.environ | QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryFile("w+") as log, guarded() as mark:
        environment |= mark
        server = subprocess.Popen(
            command, env=environment, cwd=out, stdout=log, stderr=log, start_new_session=True
        )
        try:
            while server.poll() is None and not _listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                print(f"Runs: {link}\nPress Ctrl-C to stop.", flush=True)
            if server.wait():
                log.seek(0)
                raise LmfmriError(f"The MLflow server stopped:\n{log.read()[-2000:]}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _runs_page(out: Path, sweep: str | None) -> str:
    """Return the place of an experiment's table of runs, ranked and with its metrics shown."""
    try:
        with locked(out, "mlflow-lock"):
            client = open_database(out)
            ours = [each for each in client.search_experiments() if VIEW_TAG in each.tags]
            latest = max(ours, key=lambda each: int(each.experiment_id), default=None)
            name = sweep or (latest.name if latest else "Default")
            number = Experiment(client, name, "", artifact_root(out)).id
    except Exception as error:  # MLflow lets its database's errors through
        raise LmfmriError(f"{out / 'mlflow.db'} cannot be opened: {str(error)[:300]}") from error
    return f"#/experiments/{number}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"
