"""`scores.parquet`, and names for the files beside it."""

import hashlib
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from lmfmri.report.results import Result
from lmfmri.store import Store


def write_scores(out: Path, store: Store, results: list[Result]) -> None:
    """Write one row per model and subject."""
    folders = {
        r.model: store.address(r.checkpoint) if r.checkpoint and store.has(r.checkpoint) else None
        for r in results
    }
    rows = [
        {"model": result.model, **subject, "family": result.family, "trained": result.trained}
        | {"share_of_ceiling": result.share_of_ceiling(subject["brain_score"])}
        | {"best_layer_score": subject.get("best_layer_score", math.nan)}
        | result.p_values
        | result.metrics
        | {"step": result.step, "simulated": result.simulated}
        | {"checkpoint": folders[result.model], "weights_hash": result.params.get("weights_hash")}
        for result in results
        for subject in result.subjects
    ]
    write_parquet(out / "scores.parquet", rows)


def write_parquet(path: Path, rows: list[dict[str, Any]], columns: Sequence[str] = ()) -> None:
    """`columns` are those of a table that has no rows."""
    table = pyarrow.Table.from_pylist(rows) if rows else pyarrow.table({n: [] for n in columns})
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path)


def folder_name(model: str) -> str:
    """Name a folder after a model; a hash keeps apart names that had to be changed."""
    name = re.sub(r"[^\w.@+=-]+", "_", model)[-100:].strip("._")
    return name if name == model else f"{name}-{hashlib.sha256(model.encode()).hexdigest()[:6]}"
