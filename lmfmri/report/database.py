"""A results folder's own MLflow database: making it, and opening it wherever the folder now is."""

import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lmfmri.drafts import replacing

QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
STORE_TAG = "lmfmri.store"  # marks the runs that lmfmri made
VIEW = "lmfmri"  # a saved view of the runs table, which otherwise hides every metric
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"


def open_client(uri: str) -> Any:
    os.environ.update(QUIET_MLFLOW)  # read when MLflow is imported
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # its own seven take minutes
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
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
    """MLflow keeps one connection per URI, even to a deleted file, so the URI tells files apart."""
    return f"sqlite:///{quote(str(database))}?timeout=30.{identity}"


def _is_outdated(database: Path) -> bool:
    """Whether an older MLflow wrote it."""
    os.environ.update(QUIET_MLFLOW)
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
