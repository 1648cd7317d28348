"""Nested leave-one-run-out ridge: the part that touches voxels. See `operators.py`."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lmfmri.compute import linear, resolve_device
from lmfmri.encoding.operators import (
    DEFAULT_MEMORY_GB,
    PAPER_ALPHAS,
    Array,
    Candidate,
    Criterion,
    Operators,
)
from lmfmri.errors import InputError

# Inner scores closer than float32 rounding are a tie, which the larger alpha wins.
_TIE = 1e-7
# Voxels per block on a CPU: enough for fast products, few enough to stay in cache.
_CPU_BLOCK = 1024
# An inner fold cancels the test run out of a sum, so a run that is this many times louder than
# another would drown it in float32 rounding.
_FLOAT32_MAX_RUN_RATIO = 10.0


@dataclass(frozen=True)
class RidgeScores:
    """Scores per outer fold, each (runs, voxels), and NaN where undefined.

    Attributes
    ----------
    fold_r : correlation between prediction and response in the test run.
    fold_alpha : the alpha that the inner folds chose.
    fold_inner : that alpha's mean score over the inner folds.
    alphas : the grid, rising.
    """

    fold_r: Array
    fold_alpha: Array
    fold_inner: Array
    alphas: Array

    @property
    def r(self) -> Array:
        """Each voxel's mean test correlation."""
        return np.asarray(self.fold_r.mean(axis=0))

    @property
    def share_lowest_alpha(self) -> float:
        """The share of scored voxels and folds that chose the smallest alpha."""
        return self._share(self.alphas[0])

    @property
    def share_highest_alpha(self) -> float:
        """The share of scored voxels and folds that chose the largest alpha."""
        return self._share(self.alphas[-1])

    def _share(self, alpha: float) -> float:
        chosen = self.fold_alpha[np.isfinite(self.fold_alpha)]
        return float(np.mean(chosen == alpha)) if chosen.size else float("nan")


def nested_ridge(
    designs: Sequence[ArrayLike],
    responses: Sequence[ArrayLike],
    alphas: ArrayLike = PAPER_ALPHAS,
    *,
    criterion: Criterion = "r",
    device: str = "auto",
    memory_gb: float = DEFAULT_MEMORY_GB,
) -> RidgeScores:
    """Score a ridge model of each voxel on each run, fitted and tuned on the other runs.

    Minimises `|y - X w|^2 + alpha |w|^2`, with `X` and `y` centred per run. For each test run,
    a voxel takes the alpha with the best mean score over the inner leave-one-run-out folds and
    is refitted on all other runs. A voxel that is constant or not finite in any run scores NaN.

    Parameters
    ----------
    designs : one (scans, features) array per run, at least three.
    responses : one (scans, voxels) array per run.
    alphas : positive penalties.
    criterion : the inner score, correlation ("r") or explained variance ("r2").
    device : "auto", "cpu" or "cuda".
    memory_gb : the most that the solver holds beyond its inputs and results.
    """
    runs = _check_responses(responses, [len(np.asarray(design)) for design in designs])
    resolve_device(device)

    def solve(voxels: list[Array], exact: bool) -> tuple[RidgeScores, NDArray[np.bool_]]:
        operators = Operators(designs, alphas, memory_gb=memory_gb, exact=exact)
        return Solver(operators, criterion, device).score_and_flag(voxels)

    scores, uneven = solve(runs, exact=False)
    if uneven.any():
        redone, _ = solve([run[:, uneven] for run in runs], exact=True)
        for name in ("fold_r", "fold_alpha", "fold_inner"):
            getattr(scores, name)[:, uneven] = getattr(redone, name)
    return scores


class _Block(NamedTuple):
    """A block of voxels, with voxels on the first axis."""

    y: list[Tensor]  # per run, centred and in the run's basis
    others: list[Tensor]  # per run, what `Candidate.outer` reads of the other runs
    norm: Tensor  # (runs, voxels), NaN for a voxel that cannot be scored


class _DeviceCandidate(NamedTuple):
    outer: list[Tensor]
    pairs: list[tuple[int, int, Tensor, Tensor, Tensor]]


class Solver:
    """One model's operators on a device, ready to score any number of voxel shards."""

    def __init__(self, operators: Operators, criterion: Criterion = "r", device: str = "auto"):
        if criterion not in ("r", "r2"):
            raise InputError(f"criterion must be 'r' or 'r2'; found {criterion!r}.")
        self._operators = operators
        self._criterion = criterion
        self._device = resolve_device(device)
        self._dtype = torch.float32 if operators.dtype is np.float32 else torch.float64
        self._bases = [None if b is None else self._tensor(b) for b in operators.bases]
        self._summaries = [self._tensor(summary) for summary in operators.summaries or []]
        self._resident = list(map(self._upload, operators.groups())) if operators.resident else None

    def score(self, responses: Sequence[Array]) -> RidgeScores:
        """Score one (scans, voxels) array per run, all on one scale as after z-scoring."""
        return self.score_and_flag(responses)[0]

    @torch.inference_mode()
    def score_and_flag(self, responses: Sequence[Array]) -> tuple[RidgeScores, NDArray[np.bool_]]:
        """Score, and flag the voxels whose runs differ too much in scale for float32."""
        shape = (len(responses), responses[0].shape[1])
        best, inner, r, alpha = (np.full(shape, x) for x in (-np.inf, np.nan, np.nan, np.nan))
        uneven = np.zeros(shape[1], dtype=bool)
        size, done = self._block_size(), 0
        groups: Iterable[list[_DeviceCandidate]]
        groups = self._resident or map(self._upload, self._operators.groups())
        for group in groups:
            for start in range(0, shape[1], size):
                at = np.s_[:, start : start + size]
                block = self._prepare([run[at] for run in responses])
                loud = block.norm.amax(0) > _FLOAT32_MAX_RUN_RATIO * block.norm.amin(0)
                uneven[at[1]] = loud.cpu().numpy() & (self._dtype == torch.float32)
                scored = torch.stack([self._score_candidate(each, block) for each in group])
                for index, (new_inner, new_r) in enumerate(scored.cpu().numpy(), done):
                    best[at] = np.fmax(best[at], new_inner)
                    wins = new_inner >= best[at] - _TIE
                    np.copyto(inner[at], new_inner, where=wins)
                    np.copyto(r[at], new_r, where=wins)
                    np.copyto(alpha[at], self._operators.alphas[index], where=wins)
                del block
            done += len(group)
            del group
        return RidgeScores(r, alpha, inner, self._operators.alphas), uneven

    def _score_candidate(self, candidate: _DeviceCandidate, block: _Block) -> Tensor:
        """Return (2, runs, voxels): each outer fold's mean inner score, and its test R."""
        y, (n_runs, n_voxels) = block.y, block.norm.shape
        # [t, v] describes the prediction of run v when run t is the test run.
        dot, length = block.norm.new_empty((2, n_runs, n_runs, n_voxels))

        def measure(prediction: Tensor, t: int, v: int) -> None:
            """Overwrites the prediction, since a temporary would push the block out of cache."""
            # A centred design gives centred predictions, so no mean has to be taken off.
            torch.linalg.vector_norm(prediction, dim=1, out=length[t, v])
            torch.sum(prediction.mul_(y[v]), dim=1, out=dot[t, v])

        p, residual = [], []
        for v, (others, weights) in enumerate(zip(block.others, candidate.outer, strict=True)):
            p.append(linear(others, weights))
            residual.append(y[v] - p[v])
            measure(p[v].clone(), v, v)
        for v, t, v_from_v, v_from_t, t_from_v in candidate.pairs:
            q = linear(residual[t], v_from_t).add_(linear(residual[v], v_from_v)).add_(p[v])
            error = y[v] - q
            measure(q, t, v)
            measure(linear(error, t_from_v).add_(p[t]), v, t)

        fit, size = dot.double() / block.norm, length.double()
        r = fit / size
        test = r.diagonal().T.clone()
        score = r if self._criterion == "r" else (2 * fit - size**2 / block.norm) / block.norm
        score.diagonal().zero_()
        return torch.stack([score.sum(dim=1) / (n_runs - 1), test])

    def _prepare(self, responses: list[Array]) -> _Block:
        y, usable = [], []
        for response in responses:
            run = self._tensor(response).T.contiguous()
            run = run - run[:, :1]  # leaves a constant voxel exactly zero
            run -= run.mean(dim=1, keepdim=True)
            usable.append(run.abs().amax(dim=1))
            y.append(run)
        peaks = torch.stack(usable)
        valid = ((peaks > 0) & peaks.isfinite()).all(dim=0)
        # One factor per voxel changes no score, and keeps squares within float32's range.
        scale = peaks.amax(dim=0)[:, None]
        y = [torch.where(valid[:, None], run / scale, 0).to(self._dtype) for run in y]
        norm = torch.stack([torch.linalg.vector_norm(run, dim=1) for run in y])
        y = [run if b is None else linear(run, b) for run, b in zip(y, self._bases, strict=True)]
        if self._summaries:
            parts = [linear(run, axes) for run, axes in zip(y, self._summaries, strict=True)]
            total = torch.stack(parts).sum(dim=0)
            others = [total - part for part in parts]
        else:
            others = [torch.cat(y[:v] + y[v + 1 :], dim=1) for v in range(len(y))]
        return _Block(y, others, torch.where(valid, norm, torch.nan))

    def _block_size(self) -> int:
        operators = self._operators
        n_runs, n_scans = len(operators.n_scans), sum(operators.n_scans)
        others = 3 * len(self._summaries[0]) if self._summaries else n_scans
        per_voxel = self._dtype.itemsize * (n_runs * others + 6 * n_scans) + 64 * n_runs**2
        per_voxel += 32 * n_runs * len(operators.alphas)
        fitting = max(1, operators.budget_bytes // 4 // per_voxel)
        return min(fitting, _CPU_BLOCK) if self._device.type == "cpu" else fitting

    def _upload(self, group: list[Candidate]) -> list[_DeviceCandidate]:
        return [
            _DeviceCandidate(
                [self._tensor(weights) for weights in candidate.outer],
                [
                    (p.v, p.t, *map(self._tensor, (p.v_from_v, p.v_from_t, p.t_from_v)))  # type: ignore[misc]
                    for p in candidate.pairs
                ],
            )
            for candidate in group
        ]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        if array.dtype not in (np.float32, np.float64) or min(array.strides) < 0:
            array = np.array(array, dtype=np.float64, order="C")
        with warnings.catch_warnings():
            # Shared and memory-mapped arrays are read-only, and nothing here writes to them.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(array).to(self._device)


def _check_responses(responses: Sequence[ArrayLike], n_scans: list[int]) -> list[Array]:
    runs = [np.asarray(response) for response in responses]
    if len(runs) != len(n_scans):
        raise InputError(f"There are {len(n_scans)} designs but {len(runs)} responses.")
    for number, (run, expected) in enumerate(zip(runs, n_scans, strict=True), 1):
        if run.ndim != 2 or run.shape != (expected, runs[0].shape[-1]):
            raise InputError(
                f"The response of run {number} has shape {run.shape}; expected {expected} scans, "
                "as in its design, by the same voxels in every run."
            )
    return runs
