"""The part of nested ridge that depends on the design alone, built once in float64.

With `H = K (K + alpha I)^-1` and `K = X X'`, leaving out run `v` predicts

    p_v = sum over u != v of L_vu y_u,    L_vu = (I - H_vv)^-1 H_vu,

and, with `r = y - p` and `M = (I - L_vt L_tv)^-1`, leaving out runs `v` and `t` together predicts

    q_v = p_v - (M - I) r_v - M L_vt r_t,    q_t = p_t - L_tv (y_v - q_v).

So one eigendecomposition serves every outer fold, inner fold and alpha.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmfmri.errors import InputError

Array = NDArray[np.floating[Any]]
Criterion = Literal["r", "r2"]

PAPER_ALPHAS = tuple(float(alpha) for alpha in np.logspace(1, 5, 10))
DEFAULT_MEMORY_GB = 4.0

# The pair step multiplies rounding error by about the length of its operators' rows. They grow
# when an alpha is tiny beside the design's scale, until float32 and then float64 is not enough.
_FLOAT32_MAX_AMPLIFICATION = 4.0
_FLOAT64_MAX_AMPLIFICATION = 1e9
_SOLVE_FROM = 100.0
# Predictions smaller than this would underflow float32 when squared.
_FLOAT32_MIN_SHRINKAGE = 1e-10


@dataclass(frozen=True)
class Pair:
    """Turns the outer predictions of runs `v` and `t` into those that leave both out."""

    v: int
    t: int
    v_from_v: Array  # I - M
    v_from_t: Array  # -M L_vt
    t_from_v: Array  # -L_tv


@dataclass(frozen=True)
class Candidate:
    """The operators of one alpha. `outer[v]` predicts run `v` from the other runs."""

    outer: list[Array]
    pairs: list[Pair]


class Operators:
    """Everything that `score_voxels` needs to know about one model's designs.

    Parameters
    ----------
    designs : one (scans, features) array per run; each is centred here.
    alphas : the positive penalties to choose among.
    memory_gb : the most that the solver may hold, beyond its inputs and results. If the
        operators of all alphas do not fit, they are rebuilt in groups on each use.
    exact : score in float64 even where float32 is accurate enough.

    Attributes
    ----------
    bases : per run, an orthonormal (features, scans) basis of the design's columns if it has
        fewer features than scans, else None. All else works in those coordinates.
    summaries : per run, the (features, rows) map to the principal axes if they are fewer than
        the other runs' rows, else None. `Candidate.outer` then reads their sum over other runs.
    """

    def __init__(
        self,
        designs: Sequence[ArrayLike],
        alphas: ArrayLike = PAPER_ALPHAS,
        *,
        memory_gb: float = DEFAULT_MEMORY_GB,
        exact: bool = False,
    ) -> None:
        self.alphas = check_alphas(alphas)
        runs = _check_designs(designs)
        self.n_scans = [len(run) for run in runs]
        self.budget_bytes = int(memory_gb * 1e9)
        n_features = runs[0].shape[1]
        rows = [min(n, n_features) for n in self.n_scans]
        self._runs = [slice(a, b) for a, b in pairwise(np.cumsum([0, *rows]).tolist())]
        self._low_rank = n_features < sum(rows) - max(rows)
        self._n_entries = _count_entries(rows, n_features if self._low_rank else None)
        build_bytes = self._check_budget(sum(rows), n_features)

        bases, reduced = zip(*map(_reduce, runs), strict=True)
        self._axes, self._eigenvalues = _principal_axes(np.vstack(reduced))
        del reduced
        sharpest = self._build(self.alphas[0], np.float32)
        self.dtype = np.float64 if exact or self._needs_float64(sharpest) else np.float32
        self.bases = [None if basis is None else basis.astype(self.dtype) for basis in bases]
        self.summaries = None
        if self._low_rank:
            self.summaries = [np.array(self._axes[v].T, self.dtype, order="C") for v in self._runs]

        room = 0.75 * self.budget_bytes - build_bytes
        self._group_size = max(1, int(room / (self._n_entries * self.dtype().itemsize)))
        self._kept: list[Candidate] | None = None
        if self._group_size >= len(self.alphas):
            self._kept = [sharpest] if self.dtype is np.float32 else []
            del sharpest
            self._kept += [self._build(a, self.dtype) for a in self.alphas[len(self._kept) :]]
            self._axes = np.empty((0, 0))

    @property
    def resident(self) -> bool:
        """Whether the operators of all alphas are held at once."""
        return self._kept is not None

    def groups(self) -> Iterator[list[Candidate]]:
        """Yield the candidates by rising alpha, in groups that fit the budget."""
        if self._kept is not None:
            yield self._kept
            return
        for start in range(0, len(self.alphas), self._group_size):
            alphas = self.alphas[start : start + self._group_size]
            yield [self._build(alpha, self.dtype) for alpha in alphas]

    def _check_budget(self, n_rows: int, n_features: int) -> int:
        """Refuse a problem that cannot fit; return the bytes in use while an alpha is built."""
        rank = min(n_rows, n_features)
        build = 8 * (2 * n_rows * rank + n_rows**2)
        decompose = 8 * (2 * sum(self.n_scans) * n_features + 4 * rank**2)
        needed = max(decompose, (build + 8 * self._n_entries) / 0.75)
        if needed > self.budget_bytes:
            raise InputError(
                f"Ridge on {sum(self.n_scans):,} scans x {n_features:,} features needs "
                f"{needed / 1e9:.2g} GB, but memory_gb is {self.budget_bytes / 1e9:g}. Raise it."
            )
        return build

    def _needs_float64(self, sharpest: Candidate) -> bool:
        blocks = (b for p in sharpest.pairs for b in (p.v_from_v, p.v_from_t, p.t_from_v))
        amplification = max(np.linalg.norm(block, axis=1).max() for block in blocks)
        shrinkage = self._eigenvalues.max() / self.alphas[-1]
        return bool(
            amplification > _FLOAT32_MAX_AMPLIFICATION or shrinkage < _FLOAT32_MIN_SHRINKAGE
        )

    def _build(self, alpha: float, dtype: type[np.floating[Any]]) -> Candidate:
        scale = (self._eigenvalues + alpha) ** -0.5
        root = self._axes * scale
        leave = root @ root.T  # H, which becomes L one run of rows at a time
        outer = []
        for v in self._runs:
            own = np.eye(v.stop - v.start) - leave[v, v]
            inverse = _invert(own, alpha)
            # Multiplying by the inverse is quicker, but leaves a residual in step with its size.
            sharp = np.abs(inverse).max() > _SOLVE_FROM
            leave[v] = np.linalg.solve(own, leave[v]) if sharp else inverse @ leave[v]
            weights = inverse @ (root[v] * scale) if self._low_rank else np.delete(leave[v], v, 1)
            outer.append(np.ascontiguousarray(weights, dtype))
        pairs = []
        for i, j in combinations(range(len(self._runs)), 2):
            # M is square in its first run, so that should be the shorter one.
            if len(outer[i]) > len(outer[j]):
                i, j = j, i
            v, t = self._runs[i], self._runs[j]
            identity = np.eye(v.stop - v.start)
            m = _invert(identity - leave[v, t] @ leave[t, v], alpha)
            blocks = (identity - m, -(m @ leave[v, t]), -leave[t, v])
            pairs.append(Pair(i, j, *(np.ascontiguousarray(block, dtype) for block in blocks)))
        return Candidate(outer, pairs)


def check_alphas(alphas: ArrayLike) -> NDArray[np.float64]:
    """Return the distinct alphas in rising order."""
    values = np.unique(np.asarray(alphas, dtype=np.float64))
    if not values.size or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"Alphas must be positive and finite; found {values.tolist()}.")
    return values


def _check_designs(designs: Sequence[ArrayLike]) -> list[Array]:
    runs = [np.asarray(design) for design in designs]
    if len(runs) < 3:
        raise InputError(f"Nested ridge needs at least 3 runs; found {len(runs)}.")
    for number, run in enumerate(runs, 1):
        if run.ndim != 2 or len(run) < 2 or not run.size or run.shape[1] != runs[0].shape[1]:
            raise InputError(
                f"The design of run {number} has shape {run.shape}; expected (scans, features) "
                "with at least 2 scans, and the same features in every run."
            )
        if not np.isfinite(run).all():
            raise InputError(f"The design of run {number} holds NaN or infinite values.")
    return runs


def _invert(matrix: Array, alpha: float) -> Array:
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(matrix)
        if np.abs(inverse).max() < _FLOAT64_MAX_AMPLIFICATION:
            return inverse
    raise InputError(f"Alpha {alpha:g} is too small for features of this scale. Scale them down.")


def _count_entries(rows: list[int], rank: int | None) -> int:
    """Count the numbers in one alpha's operators."""
    outer = sum(n * (rank or sum(rows) - n) for n in rows)
    return outer + sum(min(a, b) ** 2 + 2 * a * b for a, b in combinations(rows, 2))


def _reduce(design: Array) -> tuple[Array | None, Array]:
    """Centre a run, and rewrite it in a basis of its columns if that has fewer rows."""
    centred = design - design[0].astype(np.float64)  # leaves a constant column exactly zero
    centred -= centred.mean(axis=0)
    if centred.shape[1] >= len(centred):
        return None, centred
    basis, reduced = np.linalg.qr(centred)
    return np.ascontiguousarray(basis.T), reduced


def _principal_axes(design: Array) -> tuple[Array, Array]:
    """Return `Z` and `w` with `Z Z' = X X'` and `Z' Z = diag(w)`, from the smaller Gram matrix."""
    if design.shape[1] < len(design):
        eigenvalues, vectors = np.linalg.eigh(design.T @ design)
        return design @ vectors, eigenvalues.clip(min=0)
    eigenvalues, vectors = np.linalg.eigh(design @ design.T)
    eigenvalues = eigenvalues.clip(min=0)
    vectors *= np.sqrt(eigenvalues)
    return vectors, eigenvalues
