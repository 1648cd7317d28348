"""The arithmetic on a block of voxels. See `operators.py` and `update.py` for the equations."""

import warnings
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lmfmri.arrays import AnyArray, Array
from lmfmri.compute import linear, packed, to_device
from lmfmri.encoding.alphas import Criterion
from lmfmri.encoding.operators import Candidate, Operators
from lmfmri.encoding.update import Update

# Voxels per block on a CPU: enough for fast products, few enough to stay in cache.
CPU_BLOCK = 1024


class Block(NamedTuple):
    """A block of voxels, with voxels on the first axis."""

    y: list[Tensor]  # per run, centred and in the run's basis
    others: list[Tensor]  # per run, the sum of the other runs' summaries, if there are any
    norm: Tensor  # (runs, voxels), NaN for a voxel that cannot be scored


def to_tensor(array: AnyArray, device: torch.device, dtype: Any = None) -> Tensor:
    if array.dtype not in (np.float32, np.float64) or min(array.strides) < 0:
        array = np.array(array, dtype=np.float64, order="C")
    with warnings.catch_warnings():
        # Shared and memory-mapped arrays are read-only, and nothing here writes to them.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array).to(device, dtype)


def standardise(
    responses: list[Tensor], device: torch.device, dtype: torch.dtype
) -> tuple[list[Tensor], Tensor]:
    """Return each run as centred (voxels, scans), and the `norm` of a `Block`."""
    y, extremes = [], []
    for response in responses:
        run = to_device(response, device)
        run = run - run[:1]  # leaves a constant voxel exactly zero
        run -= run.mean(dim=0)
        extremes.append(run.amax(dim=0) - run.amin(dim=0))
        y.append(run)
    peaks = torch.stack(extremes)
    valid = ((peaks > 0) & peaks.isfinite()).all(dim=0)
    # One factor per voxel changes no score, and keeps squares within float32's range.
    scale = torch.where(valid, peaks.amax(dim=0), torch.inf)
    y = [run.div_(scale).nan_to_num_(0).to(dtype).T.contiguous() for run in y]
    norm = torch.stack([torch.linalg.vector_norm(run, dim=1) for run in y])
    return y, torch.where(valid, norm, torch.nan)


class Reader:
    """Turns responses into blocks of one precision."""

    def __init__(self, operators: Operators, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._bases = [to_tensor(basis, device, dtype) for basis in operators.bases]
        self._summaries = [to_tensor(s, device, dtype).contiguous() for s in operators.summaries]
        n_runs, n_scans = len(operators.n_scans), sum(operators.n_scans)
        others = 3 * len(self._summaries[0]) if self._summaries else sum(map(len, self._bases))
        folds = n_runs**2 * (16 + 10 * operators.n_nuisance)
        self.bytes_per_voxel = dtype.itemsize * (n_runs * others + 7 * n_scans + folds)

    def __call__(self, responses: list[Tensor]) -> Block:
        y, norm = standardise(responses, self._device, self._dtype)
        y = [linear(run, basis) for run, basis in zip(y, self._bases, strict=True)]
        parts = [linear(run, axes) for run, axes in zip(y, self._summaries, strict=False)]
        total = sum(parts)
        others = [total - part for part in parts]
        return Block(y, others, norm)


class Folds:
    """One alpha's operators on a device."""

    def __init__(self, candidate: Candidate, dense: bool, device: torch.device, exact: bool):
        self.dtype = torch.float64 if exact or candidate.needs_float64 else torch.float32
        self.n_bytes = 0

        def upload(*parts: Array) -> Tensor:
            weights = to_tensor(np.hstack(parts), device, self.dtype)
            self.n_bytes += weights.nbytes
            return packed(weights, CPU_BLOCK)

        # Per run, an operator for each other run, or one for their summary.
        edges = np.cumsum([len(weights) for weights in candidate.outer[:-1]])
        self._outer = [
            {u: upload(part) for u, part in enumerate(np.hsplit(weights, edges)) if u != v}
            if dense
            else {v: upload(weights)}
            for v, weights in enumerate(candidate.outer)
        ]
        # Each pair is listed under its later run.
        self._pairs: list[list[Any]] = [[] for _ in candidate.outer]
        for v, t, v_from_v, v_from_t, t_from_v, ((i, a), (j, b), (k, c)) in candidate.pairs:
            rows = max(i, j)
            weights = upload(v_from_v[:rows, :a], v_from_t[:rows, :b]), upload(t_from_v[:k, :c])
            self._pairs[max(v, t)].append((v, t, a, b, c, *weights))
        self._nested = bool(candidate.pairs)
        self._band = candidate.update and _Band(candidate.update, device, self.dtype)
        self.n_bytes += self._band.n_bytes if self._band else 0

    def score(self, block: Block, criterion: Criterion, joint: bool) -> tuple[Tensor, Tensor]:
        """Return each outer fold's mean inner score and its test R, as (fits, runs, voxels).

        The first fit is of the model alone; `joint` ones add the second band, one per penalty.
        """
        y, (n_runs, n_voxels), band = block.y, block.norm.shape, self._band if joint else None
        # [t, v] describes the prediction of run v when run t is the test run.
        dot, length = block.norm.new_ones((2, n_runs, n_runs, n_voxels))
        overlap = block.norm.new_empty((n_runs, n_runs, 2 * band.width if band else 0, n_voxels))

        def measure(prediction: Tensor, t: int, v: int) -> None:
            """Overwrites the prediction, since a temporary would push the block out of cache."""
            if band:
                overlap[t, v] = linear(prediction, band.probes[v][t]).T
            # A centred design gives centred predictions, so no mean has to be taken off.
            torch.linalg.vector_norm(prediction, dim=1, out=length[t, v])
            torch.sum(prediction.mul_(y[v]), dim=1, out=dot[t, v])

        # A pair is taken as soon as both its runs are predicted, while they are still in cache.
        inputs, s = block.others or y, dict[tuple[int, int], Tensor]()
        for run, (outer, pairs) in enumerate(zip(self._outer, self._pairs, strict=True)):
            terms = {u: linear(inputs[u], weights) for u, weights in outer.items()}
            first, *rest = terms.values()
            p = reduce(Tensor.add_, rest, first.clone())
            if self._nested:
                s |= {(run, u): torch.sub(p, term, out=term) for u, term in terms.items()}
            measure(p, run, run)
            for v, t, a, b, c, v_from_both, t_from_v in pairs:
                q_v, q_t = s.pop((v, t)), s.pop((t, v))
                change = linear(torch.cat([q_v[:, :a], q_t[:, :b]], dim=1), v_from_both)
                q_v[:, : change.shape[1]].add_(change)
                change = linear(q_v[:, :c].contiguous(), t_from_v)
                q_t[:, : change.shape[1]].add_(change)
                measure(q_t, v, t)
                measure(q_v, t, v)

        fits = [(dot, length), *(band.add(block, dot, length, overlap) if band else ())]
        found = [self._correlate(a, b, block.norm, criterion) for a, b in fits]
        return torch.stack([inner for inner, _ in found]), torch.stack([test for _, test in found])

    def _correlate(
        self, dot: Tensor, length: Tensor, norm: Tensor, criterion: Criterion
    ) -> tuple[Tensor, Tensor]:
        fit = dot / norm
        r = fit / length
        test = r.diagonal().T.double().clone()
        score = r if criterion == "r" else (2 * fit - length**2 / norm) / norm
        if not self._nested:  # with no inner folds, every run takes the same alpha
            return score.diagonal().double().mean(dim=1).expand_as(test), test
        score.diagonal().zero_()
        return score.sum(dim=1, dtype=torch.float64) / (len(norm) - 1), test


class _Band:
    """The second band's operators on a device."""

    def __init__(self, update: Update, device: torch.device, dtype: torch.dtype) -> None:
        self.width = update.shrinkage.shape[-2]
        self._errors = [to_tensor(each, device, dtype).contiguous() for each in update.errors]
        self._residuals = [to_tensor(each, device, dtype).contiguous() for each in update.residuals]
        # Per run and test run, what a prediction is multiplied by: `E'`, and then `R'`.
        self.probes = [
            torch.cat([errors, residuals.expand_as(errors)], dim=1)
            for errors, residuals in zip(self._errors, self._residuals, strict=True)
        ]
        self._rotation = to_tensor(update.rotation, device, dtype)
        self._shrinkage = to_tensor(update.shrinkage, device, dtype)
        self._gram = to_tensor(np.stack([e @ e.mT for e in update.errors], axis=1), device, dtype)
        self.n_bytes = sum(each.nbytes for each in (self._gram, *self._errors, *self.probes))

    def add(
        self, block: Block, dot: Tensor, length: Tensor, overlap: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """Return `dot` and `length` of the joint prediction, per penalty. It is never formed."""
        shape = (-1, self.width, dot.shape[-1])
        overlap, by_prediction = overlap.split(self.width, dim=2)
        by_run = torch.stack([r @ y.T for r, y in zip(self._residuals, block.y, strict=True)])
        # Each held-out run's prediction takes the place of its response.
        swaps = by_prediction - by_run
        swaps = swaps + swaps.transpose(0, 1)
        swaps.diagonal().div_(2)
        reading = self._rotation @ swaps.add_(by_run.sum(dim=0))
        pairs = zip(block.y, self._errors, strict=True)
        fit = torch.stack([linear(y, e.flatten(0, 1)).T.reshape(shape) for y, e in pairs], dim=1)
        square, fits = length**2, []
        for shrinkage in self._shrinkage:
            b = reading * shrinkage
            growth = (self._gram @ b).add_(overlap, alpha=2).mul_(b).sum(dim=2)
            fits.append((b.mul_(fit).sum(dim=2).add_(dot), growth.add_(square).sqrt_()))
        return fits
