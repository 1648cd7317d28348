"""Which of the two solvers suits a design, and the memory that it needs. Both give the same R."""

import math
from itertools import combinations
from typing import NamedTuple

import psutil

from lmfmri.encoding.splits import Holdout, count_training_folds
from lmfmri.errors import InputError

USUAL_MEMORY_GB = 4.0
BLOCK_BYTES = 10**9  # for the voxels that the direct solver has in hand
_MACHINE_SHARE = 0.75
# Below this many rows the operators are quick to build, and their products are the larger ones.
_DIRECT_FROM_ROWS = 6000
_USUAL_VOXELS, _USUAL_ALPHAS = 50_000, 10


class Shape(NamedTuple):
    """The size of one ridge problem. `n_rows` has each fold's."""

    n_rows: list[int]
    n_features: int
    n_nuisance: int = 0
    holdout: Holdout | None = None


def training_sets(n_folds: int, holdout: Holdout | None) -> list[tuple[list[int], list[int]]]:
    """Return every fit that cross-validation needs: the folds it is trained on, and predicts."""
    n_train = count_training_folds(n_folds, holdout)
    others = [range(n_train, n_folds)] if holdout else combinations(range(n_folds), 2)
    held = [*([fold] for fold in range(n_train)), *map(list, others)]
    return [([fold for fold in range(n_train) if fold not in own], own) for own in held]


def direct_bytes(shape: Shape) -> float:
    """Return the most that the direct solver holds, while it is built or while it scores."""
    n_rows, n_features, n_nuisance, holdout = shape
    n_train = count_training_folds(len(n_rows), holdout)
    is_wide = n_features > sum(n_rows[:n_train])
    rows = n_rows if is_wide else [min(n, n_features + n_nuisance) for n in n_rows]
    sets = training_sets(len(rows), holdout)
    ranks = [sum(rows[n] for n in train) if is_wide else n_features for train, _ in sets]
    kept = sum(
        r * (r + sum(rows[n] for n in held)) for r, (_, held) in zip(ranks, sets, strict=True)
    )
    bases = sum(n * reduced for n, reduced in zip(n_rows, rows, strict=True) if reduced < n)
    columns = 0 if is_wide else sum(rows) * n_features + bases
    building = 3 * max(ranks) ** 2 + (sum(rows) ** 2 if is_wide else n_features**2 + columns)
    return 4 * (kept + columns) + max(8 * building, min(BLOCK_BYTES, 12_000 * sum(n_rows)))


def prefers_direct(shape: Shape) -> bool:
    """Whether a fit to each training set takes clearly fewer operations than the operators."""
    n_rows, n_features, n_nuisance, holdout = shape
    rows, n_folds = sum(min(n, n_features + n_nuisance) for n in n_rows), len(n_rows)
    if holdout or rows < _DIRECT_FROM_ROWS:
        return bool(holdout)
    rank, n_fits = min(rows, n_features), math.comb(n_folds + 1, 2)
    by_operators = _USUAL_ALPHAS * rows**2 * (2 * _USUAL_VOXELS + 4 * rows)
    per_voxel = _USUAL_ALPHAS * n_folds * rows * rank + n_fits * rank**2
    return _USUAL_VOXELS * per_voxel + 20 * n_fits * rank**3 < by_operators


def machine_gb() -> float:
    """Return the most that one solver may take of this machine."""
    return _MACHINE_SHARE * psutil.virtual_memory().total / 1e9


def budget_gb(
    shape: Shape, needed_bytes: float, memory_gb: float | None, most_gb: float | None = None
) -> float:
    """Return `memory_gb` or, if that is None, a budget that suits the job. Refuse one too small.

    `most_gb` is what the machine can give: by default, this one.
    """
    needed, most = 1.05 * needed_bytes / 1e9, memory_gb or most_gb or machine_gb()
    if needed_bytes > 1e9 * most:
        limit = f"memory_gb is {most:g}. Raise it"
        if memory_gb is None:
            limit = f"this machine can give {most:.0f} GB. Use a larger one, or fewer features"
        raise InputError(
            f"Ridge on {sum(shape.n_rows):,} scans x {shape.n_features:,} features needs "
            f"{needed:.2g} GB, but {limit}."
        )
    return memory_gb or min(most, max(USUAL_MEMORY_GB, needed))
