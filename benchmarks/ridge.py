"""Nested ridge beside himalaya, on SIMULATED data of several shapes.

Both sides get the same runs, folds and alphas, choose by correlation, and take subjects stacked.
himalaya fits one outer fold, and its time is multiplied by the number of folds. Each side is timed
on a few voxels and on many; the time for a case's full count is the line through the two.
"""

import argparse
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from harness import report, seconds
from scipy.stats import zscore
from threadpoolctl import threadpool_info

from lmfmri.encoding import PAPER_ALPHAS, RunRidgeCV, banded_ridge, hrf_matrix, nested_ridge
from lmfmri.encoding.gain import GainSolver

SCANS = [282, 298, 340, 303, 265, 343, 325, 292, 368]
VOXELS = 26164
FEW = 500  # these voxels' R is also compared with a direct solve, choice of alpha included
TEST_RUN = 3  # 303 scans: the run nearest to the mean length
BAND_WEIGHTS = np.array([[0.9, 0.1], [0.5, 0.5], [0.1, 0.9]])


class Case(NamedTuple):
    scans: list[int]
    features: int
    voxels: int
    timed: int
    banded: bool = False


CASES = {
    "paper-768": Case(SCANS, 768, 51 * VOXELS, 2 * VOXELS),
    "paper-3840": Case(SCANS, 3840, 51 * VOXELS, 2 * VOXELS),
    "paper-9984": Case(SCANS, 9984, 51 * VOXELS, 2 * VOXELS),
    "one-run": Case([55] * 6, 3840, VOXELS, VOXELS),  # 360 scans, less the gaps between blocks
    "25-runs": Case([320] * 25, 768, 80_000, 5000),
    "word-locked": Case([852] * 6, 1600, 235 * 128, 6000),  # as the Podcast ECoG data
    "word-locked-10": Case([510] * 10, 1600, 235 * 128, 6000),
    "100-features": Case(SCANS, 100, VOXELS, VOXELS),
    "banded": Case(SCANS, 3840, VOXELS, 8000, banded=True),
}


def simulate(scans, n_features, n_voxels, seed=0):
    """Designs from five tokens a scan, and voxels that follow them to varying degrees."""
    rng = np.random.default_rng(seed)
    spectrum = np.arange(1, n_features + 1) ** -0.5
    weights = rng.standard_normal((min(n_features, 64), n_voxels), dtype=np.float32)
    weights *= rng.uniform(0, 0.3, n_voxels).astype(np.float32) ** 2 * 10
    designs, responses = [], []
    for n_scans in scans:
        features = (rng.standard_normal((5 * n_scans, n_features)) + 0.5) * spectrum
        features *= max(1, n_features / 768) ** 0.5 / np.linalg.norm(features, axis=1).mean()
        times = np.sort(rng.uniform(0, 2 * n_scans, 5 * n_scans))
        design = (hrf_matrix(times, 2.0 * np.arange(n_scans)) @ features).astype(np.float32)
        response = rng.standard_normal((n_scans, n_voxels), dtype=np.float32)
        response += design[:, : len(weights)] @ weights
        designs.append(design - design.mean(axis=0))
        responses.append(response - response.mean(axis=0))
    return designs, responses


def halves(design):
    return [design[:, ::2], design[:, 1::2]]


def ours(designs, responses, *, banded, device):
    if banded:
        spaces = list(zip(*map(halves, designs), strict=True))
        return banded_ridge(spaces, responses, weights=BAND_WEIGHTS, device=device).fold_r[TEST_RUN]
    return nested_ridge(designs, responses, device=device).fold_r[TEST_RUN]


def himalaya_fold(designs, responses, *, banded, backend, batch):
    """With the primal or the kernel form, whichever himalaya advises for the shape."""
    from himalaya.backend import set_backend
    from himalaya.kernel_ridge import KernelRidgeCV, MultipleKernelRidgeCV
    from himalaya.ridge import RidgeCV
    from himalaya.scoring import correlation_score

    library = set_backend(backend)
    train = [run for run in range(len(designs)) if run != TEST_RUN]
    labels = np.repeat(train, [len(designs[run]) for run in train])
    folds = [(np.flatnonzero(labels != run), np.flatnonzero(labels == run)) for run in train]
    x, y = (np.vstack([arrays[run] for run in train]) for arrays in (designs, responses))
    test, alphas = designs[TEST_RUN], np.array(PAPER_ALPHAS)
    options = {"score_func": correlation_score, "n_targets_batch": batch}
    options |= {"n_targets_batch_refit": batch, "n_alphas_batch": len(alphas)}
    if banded:
        options |= {"n_iter": BAND_WEIGHTS, "alphas": alphas, "progress_bar": False}
        model = MultipleKernelRidgeCV("precomputed", cv=folds, solver_params=options)
        x, test = (
            np.stack([a @ b.T for a, b in zip(halves(rows), halves(x), strict=True)])
            for rows in (x, test)
        )
    else:
        kind = RidgeCV if x.shape[1] < len(x) else KernelRidgeCV
        model = kind(alphas=alphas, cv=folds, solver_params=options)
    r = correlation_score(responses[TEST_RUN], model.fit(x, y).predict(test))
    return library.to_numpy(r)


def exact_scores(designs, responses, mixtures):
    """Return the inner and the test R of each mixture and alpha, solved directly in float64."""
    ends = np.cumsum([len(run) for run in designs])
    rows = [np.arange(end - len(run), end) for run, end in zip(designs, ends, strict=True)]
    x, y = (np.vstack(runs, dtype="f8") for runs in (designs, responses))
    parts, inner, test = [half @ half.T for half in halves(x)], [], []

    def fit(kernel, held, left_out):
        train = np.concatenate([rows[n] for n in range(len(rows)) if n not in left_out])
        values, vectors = np.linalg.eigh(kernel[np.ix_(train, train)])
        cross, rotated = kernel[np.ix_(rows[held], train)] @ vectors, vectors.T @ y[train]
        predictions = [cross / (values + alpha) @ rotated for alpha in PAPER_ALPHAS]
        return np.mean(zscore(predictions, axis=1) * zscore(y[rows[held]]), axis=1)

    for weights in mixtures:
        kernel, others = np.tensordot(weights, parts, 1), set(range(len(rows))) - {TEST_RUN}
        inner.append(np.mean([fit(kernel, run, {run, TEST_RUN}) for run in others], axis=0))
        test.append(fit(kernel, TEST_RUN, {TEST_RUN}))
    return np.vstack(inner), np.vstack(test)


def compare(name, case, device="cpu", backend="numpy", batch=500):
    designs, responses = simulate(case.scans, case.features, case.timed)
    sides = [
        partial(ours, banded=case.banded, device=device),
        partial(himalaya_fold, banded=case.banded, backend=backend, batch=batch),
    ]
    times, found = np.empty((2, 2)), [None, None]
    for side in sides:  # imports and a device's start are not timed
        side(*simulate([20] * 4, 8, 8))
    for row, n_voxels in enumerate((FEW, case.timed)):
        for column, side in enumerate(sides):
            taken = [run[:, :n_voxels] for run in responses]
            times[row, column], found[column] = seconds(side, designs, taken)
    times[:, 1] *= len(case.scans)
    kernels = sorted({pool["architecture"] for pool in threadpool_info() if "architecture" in pool})
    more = {"timed_voxels": case.timed, "threads": torch.get_num_threads(), "openblas": kernels}
    mixtures = BAND_WEIGHTS if case.banded else [(1, 1)]
    inner, test = exact_scores(designs, [run[:, :FEW] for run in responses], mixtures)
    chosen = np.where(inner >= inner.max(axis=0) - 1e-6, test, np.nan)  # the best, and its ties
    errors = [np.nanmin(np.abs(chosen - r[:FEW]), axis=0).max() for r in found]
    assert errors[0] < 1e-5, f"lmfmri is off by {errors[0]}"
    more |= {"our_error": float(f"{errors[0]:.1g}"), "peer_error": float(f"{errors[1]:.1g}")}
    for n_voxels in dict.fromkeys([case.voxels, VOXELS] if "paper" in name else [case.voxels]):
        line = times[0] + (times[1] - times[0]) * (n_voxels - FEW) / (case.timed - FEW)
        report(f"{name}, {n_voxels:,} voxels", *line, "s", **more)


def cost_of_the_gain():
    """A sweep's defaults, with six nuisance regressors, against a plain score of one subject."""
    designs, responses = simulate(SCANS, 3840, VOXELS)
    nuisance = simulate(SCANS, 6, 1, seed=1)[0]
    groups = [[run[:, :1] for run in nuisance], [run[:, 1:] for run in nuisance]]

    def score(groups, widen):
        return GainSolver(designs, groups, PAPER_ALPHAS, widen=widen).score(responses)

    fixed, plain, gain = (
        seconds(score, *each)[0] for each in [([], False), ([], True), (groups, True)]
    )
    report("widening, against a fixed grid", plain, fixed, "s")
    report("a score and its gain, against the score", gain, plain, "s")


def estimator():
    """One subject's weights from all but the test run, which is what the peer's one fold fits."""
    designs, responses = simulate(SCANS, 3840, VOXELS)
    train = [run for run in range(len(SCANS)) if run != TEST_RUN]
    x, y = (np.vstack([arrays[run] for run in train]) for arrays in (designs, responses))
    groups = np.repeat(train, [SCANS[run] for run in train])
    took, _ = seconds(lambda: RunRidgeCV().fit(x, y, groups).predict(designs[TEST_RUN]))
    peer, _ = seconds(himalaya_fold, designs, responses, banded=False, backend="numpy", batch=500)
    report("RunRidgeCV", took, peer, "s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    others = {"gain": cost_of_the_gain, "estimator": estimator}
    parser.add_argument("--cases", nargs="+", choices=CASES | others, default=[*CASES, *others])
    parser.add_argument("--peer-backend", default="numpy")
    parser.add_argument("--peer-batch", type=int, default=500, help="voxels; tuned on a CPU")
    parser.add_argument("--timed", type=int, default=2 * VOXELS, help="at most so many voxels")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="himalaya")
    for name in args.cases:
        if name in others:
            others[name]()
        else:
            case = CASES[name]._replace(timed=min(args.timed, CASES[name].timed))
            compare(name, case, "cpu", args.peer_backend, args.peer_batch)


if __name__ == "__main__":
    main()
