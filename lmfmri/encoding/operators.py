"""The part of nested ridge that depends on the design alone, built in float64.

With `H = K (K + alpha I)^-1` and `K = X X'`, leaving out run `v` predicts

    p_v = sum over u != v of L_vu y_u,    L_vu = (I - H_vv)^-1 H_vu.

Leaving out run `t` as well puts its prediction in the place of its response. With
`s_v = p_v - L_vt y_t` and `M = (I - L_vt L_tv)^-1`, the two predictions are then

    q_v = s_v + (M - I) s_v + M L_vt s_t,    q_t = s_t + L_tv q_v.

So one eigendecomposition serves every outer fold, inner fold and alpha. The terms of `p` give each
`s` for nothing. The pair step acts on predictions alone, which have next to nothing along a run's
weakest axes, so it leaves out the rows and columns that would move an inner score by less than a
tie. No test score goes through it.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, pairwise
from operator import mul
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lmfmri.arrays import Array
from lmfmri.encoding.alphas import BAND_RATIOS
from lmfmri.encoding.scores import TIE
from lmfmri.encoding.sizing import Shape, budget_gb, direct_bytes, prefers_direct
from lmfmri.encoding.spectrum import FEATURES_AT_ONCE, check_designs, decompose
from lmfmri.encoding.update import Update, build_update, count_update
from lmfmri.errors import InputError

# The pair step multiplies rounding error by about the length of its operators' rows. They grow
# when an alpha is tiny beside the design's scale, until float32 and then float64 is not enough.
_FLOAT32_MAX_AMPLIFICATION = 4.0
_FLOAT64_MAX_AMPLIFICATION = 1e9
_SOLVE_FROM = 100.0
# Predictions smaller than this would underflow float32 when squared.
FLOAT32_MIN_SHRINKAGE = 1e-10
_COLUMN_STEP = 16  # few distinct shapes, since a CPU compiles a kernel for each
_OPERATORS_SHARE = 0.75  # of the budget; the rest is for blocks of voxels


class TooSmallError(InputError):
    """An alpha is too small for even float64."""


class Pair(NamedTuple):
    """The pair step of runs `v` and `t`. `needed` has the rows and columns that matter."""

    v: int
    t: int
    v_from_v: Array  # M - I
    v_from_t: Array  # M L_vt
    t_from_v: Array  # L_tv
    needed: list[tuple[int, int]]


@dataclass(frozen=True)
class Candidate:
    """The operators of one alpha. `outer[v]` predicts run `v` from the other runs."""

    outer: list[Array]
    pairs: list[Pair]
    update: Update | None
    needs_float64: bool


class Operators:
    """Builds, for any alpha, all that the solver needs to know about one model's designs.

    Parameters
    ----------
    designs : one (scans, features) array per run; each is centred here.
    nuisance : likewise, a narrow second band.
    memory_gb : the most that the solver may hold, beyond its inputs and results. By default
        it is sized from the job and the machine.
    nested : whether there are inner folds.

    Attributes
    ----------
    summaries : without inner folds, each run's (features, rows) map to the principal axes if they
        are fewer than the other runs' rows. `Candidate.outer` then reads their sum over the others.
    entries : the most numbers in one candidate.
    room, block_room : the bytes for kept candidates, and for voxels.
    """

    def __init__(
        self,
        designs: Sequence[ArrayLike],
        nuisance: Sequence[ArrayLike] | None = None,
        *,
        memory_gb: float | None = None,
        nested: bool = True,
    ) -> None:
        runs = check_designs(designs, 3 if nested else 2)
        others = [run[:, :0] for run in runs] if nuisance is None else check_designs(nuisance)
        self.n_scans, self._nested = [len(run) for run in runs], nested
        n_features, self.n_nuisance = runs[0].shape[1], others[0].shape[1]
        shape = Shape(self.n_scans, n_features, self.n_nuisance)
        size = measure(shape, nested=nested)
        budget = 1e9 * budget_gb(shape, size.needed, memory_gb)
        self.entries, self.room = size.entries, int(_OPERATORS_SHARE * budget - size.building)
        self.block_room = int((1 - _OPERATORS_SHARE) * budget)
        self._runs = [slice(a, b) for a, b in pairwise(np.cumsum([0, *size.rows]).tolist())]
        self._spectrum = spectrum = decompose(runs, others)
        self.bases, self.top = spectrum.bases, float(spectrum.eigenvalues.max())
        self.summaries = [spectrum.axes[v].T for v in self._runs] if size.low_rank else []

    def build(self, alpha: float) -> Candidate:
        scale = (self._spectrum.eigenvalues + alpha) ** -0.5
        root = self._spectrum.axes * scale
        leave = root @ root.T  # H, which becomes L one run of rows at a time
        outer: list[Array] = []
        for v in self._runs:
            own = np.eye(v.stop - v.start) - leave[v, v]
            inverse = _invert(own, alpha)
            # Multiplying by the inverse is quicker, but leaves a residual in step with its size.
            sharp = np.abs(inverse).max() > _SOLVE_FROM
            leave[v] = np.linalg.solve(own, leave[v]) if sharp else inverse @ leave[v]
            leave[v, v] = 0
            outer.append(inverse @ (root[v] * scale) if self.summaries else leave[v])
        # A prediction's size along each axis: from white noise, and from weights of any direction.
        sizes = np.stack([np.einsum("ij,ij->i", a, a) for a in (leave, self._spectrum.axes)])
        # An error of relative length e moves a correlation over n scans by about e / sqrt(n).
        allowed = TIE**2 * sum(self.n_scans) * sizes
        pairs, amplification = [], 0.0
        paired = range(len(self._runs) if self._nested else 0)
        for i, j in combinations(paired, 2):
            # M is square in its first run, so that should be the shorter one.
            if len(self.bases[i]) > len(self.bases[j]):
                i, j = j, i
            v, t = self._runs[i], self._runs[j]
            identity = np.eye(v.stop - v.start)
            m = _invert(identity - leave[v, t] @ leave[t, v], alpha)
            blocks = (m - identity, m @ leave[v, t], leave[t, v])
            amplification = max(amplification, *(np.linalg.norm(b, axis=1).max() for b in blocks))
            needed = [
                _count_needed(block, sizes[:, source], allowed[:, target].sum(axis=1))
                for block, source, target in zip(blocks, (v, t, v), (v, v, t), strict=True)
            ]
            pairs.append(Pair(i, j, *blocks, needed))
        update = self._update(alpha, root, leave, pairs) if self.n_nuisance else None
        coarse = amplification > _FLOAT32_MAX_AMPLIFICATION
        return Candidate(outer, pairs, update, coarse or self.top < FLOAT32_MIN_SHRINKAGE * alpha)

    def _update(self, alpha: float, root: Array, leave: Array, pairs: list[Pair]) -> Update:
        """Put the nuisance regressors through every fold, as if they were voxels."""
        nuisance, runs = self._spectrum.nuisance, self._runs
        z, p = ([whole[v] for v in runs] for whole in (nuisance, leave @ nuisance))
        errors = {(v, v): z[v] - p[v] for v in range(len(runs))}
        for v, t, v_from_v, v_from_t, t_from_v, _ in pairs:
            s_v, s_t = (p[a] - leave[runs[a], runs[b]] @ z[b] for a, b in ((v, t), (t, v)))
            q_v = s_v + v_from_v @ s_v + v_from_t @ s_t
            errors[t, v], errors[v, t] = z[v] - q_v, z[t] - s_t - t_from_v @ q_v
        balance = np.square(nuisance).sum() / (self._spectrum.eigenvalues.sum() or 1)
        penalties = (alpha * balance or 1) / np.array(BAND_RATIOS)
        return build_update(nuisance, root, errors, self._runs, penalties)


class Size(NamedTuple):
    """The shapes of one model's operators; and the bytes for building them, and in all."""

    rows: list[int]
    low_rank: bool
    entries: int
    building: int
    needed: float


def measure(shape: Shape, *, nested: bool = True) -> Size:
    n_scans, n_features, n_nuisance, _ = shape
    rows = [min(n, n_features + n_nuisance) for n in n_scans]
    n_rows, rank = sum(rows), min(sum(rows), n_features)
    low_rank = not nested and n_features < n_rows - max(rows)
    paired = sum(min(a, b) ** 2 + 2 * a * b for a, b in combinations(rows, 2)) if nested else 0
    update = count_update(rows, n_nuisance)
    entries = sum(n * (rank if low_rank else n_rows - n) for n in rows) + paired + update
    bases = sum(map(mul, rows, n_scans))
    building = 8 * (
        (3 if low_rank else 2) * n_rows * rank + n_rows**2 + paired + 3 * update + 2 * bases
    )
    at_once = FEATURES_AT_ONCE if n_features >= sum(n_scans) else n_features
    decomposing = 8 * (2 * sum(n_scans) * min(at_once, n_features) + 4 * rank**2)
    needed = max(decomposing, (building + 4 * entries) / _OPERATORS_SHARE)
    return Size(rows, low_rank, entries, building, needed)


def solver_budget_gb(shape: Shape, memory_gb: float | None, most_gb: float | None = None) -> float:
    """Return the budget of whichever solver will be used, or refuse a problem that cannot fit."""
    needed = direct_bytes(shape) if prefers_direct(shape) else measure(shape).needed
    return budget_gb(shape, needed, memory_gb, most_gb)


def _count_needed(block: Array, sizes: Array, allowed: Array) -> tuple[int, int]:
    """Count the leading rows and columns of a block that matter.

    Given each case's mean square input per column, and the squared error that it allows. The rows
    get half of that error, and the columns the other half.
    """

    def count(errors: Array) -> int:
        needed = int((errors[:, ::-1].cumsum(axis=1) > allowed[:, None] / 2).sum(axis=1).max())
        return min(errors.shape[1], _COLUMN_STEP * math.ceil(max(1, needed) / _COLUMN_STEP))

    squares = np.square(block)
    return count(sizes @ squares.T), count(sizes * squares.sum(axis=0))


def _invert(matrix: Array, alpha: float) -> Array:
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(matrix)
        if np.abs(inverse).max() < _FLOAT64_MAX_AMPLIFICATION:
            return inverse
    raise TooSmallError(
        f"Alpha {alpha:g} is too small for features of this scale. Scale them down."
    )
