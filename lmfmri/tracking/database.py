"""Where runs go: a server, or the folder's own database, wherever that folder now is."""

import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from lmfmri.drafts import replacing
from lmfmri.outputs import locked

QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
QUIET_MLFLOW["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
STORE_TAG = "lmfmri.store"  # marks the runs that lmfmri made
VIEW = "lmfmri"  # a saved view of the runs table, which otherwise hides every metric
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"


class Target:
    """The MLflow of an output folder: that of MLFLOW_TRACKING_URI if it is set, else its own.

    `n_answers` counts the calls that MLflow has answered.
    """

    def __init__(self, out: Path, store_id: str) -> None:
        self.out, self.store_id, self.n_answers = out, store_id, 0
        self.server = os.environ.get("MLFLOW_TRACKING_URI")
        self.location = None if self.server else artifact_root(out)
        self._client: Any = None
        _set_environment()

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """Yield a client, once no other process is writing this folder's runs."""
        with nullcontext() if self.server else locked(self.out, "mlflow-lock"):
            if self._client is None:
                self._client = open_client(self.server) if self.server else open_database(self.out)
            yield _Counted(self._client, self)


class _Counted:
    """A client whose answers are counted, so that a slow server can be told from much work."""

    def __init__(self, client: Any, target: Target) -> None:
        self._client, self._target = client, target

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            answer = getattr(self._client, name)(*arguments, **options)
            self._target.n_answers += 1
            return answer

        return call


def public_address(server: str) -> str:
    """Return a server's address without any password."""
    parts = urlsplit(server)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")


def _set_environment() -> None:
    os.environ.update(QUIET_MLFLOW)  # read when MLflow is imported
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # its own seven take minutes


def open_client(uri: str) -> Any:
    _set_environment()
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("mlflow.store.db").setLevel(logging.CRITICAL)  # it logs what it then raises
    return MlflowClient(uri)


def open_database(out: Path) -> Any:
    """Return a client of the folder's database, brought up to date with MLflow and its place.

    Tables are made and migrated in a draft, since MLflow cannot finish if it is interrupted.
    """
    if not (database := out.resolve() / "mlflow.db").exists():
        with replacing(database) as draft:
            draft.write_bytes(b"")
            open_client(_uri(draft, time.time_ns())).search_experiments()
    elif _is_outdated(database):
        with replacing(database) as draft:
            shutil.copy(database, draft)
            command = [sys.executable, "-m", "mlflow", "db", "upgrade", _uri(draft, 0)]
            subprocess.run(command, check=True, capture_output=True)
    _follow_the_folder(database, artifact_root(out))
    return open_client(local_uri(out))


def local_uri(out: Path) -> str:
    database = out.resolve() / "mlflow.db"
    return _uri(database, database.stat().st_ino)


def artifact_root(out: Path) -> str:
    return (out.resolve() / "artifacts").as_uri()


def database_state(out: Path) -> list[Any] | None:
    """What changes whenever the folder's database changes or moves; None if it is absent."""
    if not (out / "mlflow.db").exists():
        return None
    stat = (out / "mlflow.db").stat()
    return [local_uri(out), stat.st_size, stat.st_mtime_ns]


def _uri(database: Path, identity: int) -> str:
    """Return a URI that differs for each file. MLflow stays connected to a deleted one."""
    return f"sqlite:///{quote(str(database))}?timeout=30.{identity}"


def _is_outdated(database: Path) -> bool:
    """Whether an older MLflow wrote it."""
    _set_environment()
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    with closing(sqlite3.connect(database, timeout=30)) as connection:
        (found,) = connection.execute("SELECT version_num FROM alembic_version").fetchone()
    return bool(found != ScriptDirectory(db_migrations.__path__[0]).get_current_head())


def _follow_the_folder(database: Path, root: str) -> None:
    """Point lmfmri's experiments at `root`. MLflow stores absolute paths, and cannot edit them."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        moved = connection.execute(
            "SELECT experiment_id, artifact_location FROM experiments "
            "WHERE artifact_location != ? AND experiment_id IN ("
            "SELECT experiment_id FROM runs JOIN tags USING (run_uuid) WHERE key = ? "
            "UNION SELECT experiment_id FROM experiment_tags WHERE key = ?)",
            (root, STORE_TAG, VIEW_TAG),
        ).fetchall()
        for experiment, old in moved:
            values = {"experiment": experiment, "old": old, "new": root}
            connection.execute(
                "UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1) "
                "WHERE experiment_id = :experiment AND instr(artifact_uri, :old) = 1",
                values,
            )
            connection.execute(
                "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :experiment",
                values,
            )
