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
from lmfmri.report.database import QUIET_MLFLOW, VIEW, local_uri, open_database

HOST = "127.0.0.1"


def serve(out: Path, port: int) -> None:
    """Serve until interrupted, printing the link once it works. Port 0 takes any free port."""
    if not (out / "mlflow.db").is_file():
        raise InputError(f"{out} has no mlflow.db. Give the --out folder of a sweep.")
    try:
        with socket.create_server((HOST, port)) as probe:
            port = probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Choose another.") from None
    link = f"http://{HOST}:{port}/{_runs_page(out)}"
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


def _runs_page(out: Path) -> str:
    """Open the latest experiment on its runs table, ranked, with the metrics shown."""
    try:
        experiments = open_database(out).search_experiments()
    except Exception as error:  # MLflow lets its database's errors through
        raise LmfmriError(f"{out / 'mlflow.db'} cannot be opened: {str(error)[:300]}") from error
    latest = max(experiments, key=lambda experiment: int(experiment.experiment_id))
    query = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
    return f"#/experiments/{latest.experiment_id}/runs?{query}"
