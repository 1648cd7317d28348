"""Second bands, widened grids and the estimator, against slow solvers and himalaya."""

import numpy as np
import pytest
from devices import DEVICES
from himalaya.kernel_ridge import KernelRidgeCV, solve_multiple_kernel_ridge_random_search
from himalaya.scoring import correlation_score
from oracles import brute_force_ridge, correlate
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut
from test_ridge import problem

from lmfmri.encoding import PAPER_ALPHAS, RunRidgeCV, banded_ridge, nested_ridge
from lmfmri.encoding.alphas import BAND_RATIOS
from lmfmri.encoding.bands import partition
from lmfmri.encoding.gain import GainSolver
from lmfmri.encoding.operators import Operators
from lmfmri.encoding.solver import Solver
from lmfmri.errors import InputError

STEP = PAPER_ALPHAS[1] / PAPER_ALPHAS[0]


def centred(runs):
    return [run - run.mean(axis=0) for run in runs]


def columns(runs, start, stop=None):
    return [run[:, start:stop] for run in runs]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("criterion", ["r", "r2"])
@pytest.mark.parametrize("n_features", [4, 20, 60, 200])
def test_the_low_rank_update_equals_a_joint_fit(rng, n_features, criterion, device):
    both, responses = problem(rng, n_features=n_features, scale=0.5)
    nuisance, designs, alphas = columns(both, 0, 3), columns(both, 3), [3, 30, 3000]
    solver = Solver(Operators(designs, nuisance), alphas, criterion, device)
    table = solver.tabulate(responses, alphas)

    x, z = (np.square(np.vstack(centred(runs))).sum() for runs in (designs, nuisance))
    for fit, ratio in enumerate((0, *BAND_RATIOS)):
        weight = np.sqrt(ratio * x / z)
        joined = [np.hstack([a, weight * b]) for a, b in zip(designs, nuisance, strict=True)]
        inner, test = brute_force_ridge(joined, responses, alphas, criterion)
        np.testing.assert_allclose(table.inner[:, fit], inner, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(table.test[:, fit], test, atol=1e-5)


def test_only_what_the_nuisance_lacks_is_a_gain(rng):
    nuisance, extra, noise = (rng.standard_normal((5, 200, n)) for n in (5, 30, 30))
    weights = [rng.standard_normal((n, 100)) for n in (5, 30)]
    responses = 0.2 * nuisance @ weights[0] + 0.1 * extra @ weights[1]
    responses += rng.standard_normal(responses.shape)

    def gain(designs):
        groups = [columns(nuisance, 0, 1), columns(nuisance, 1)]
        return GainSolver(designs, groups, PAPER_ALPHAS, widen=True).score(responses).gain.mean()

    assert gain(extra) > 0.1
    assert -0.001 < gain(noise) <= 0
    assert abs(gain(nuisance @ rng.standard_normal((5, 50)))) < 0.002
    assert abs(gain(nuisance[..., :1])) < 0.002


@pytest.mark.parametrize("share_alpha", [True, False])
def test_the_test_run_shapes_no_choice(rng, share_alpha):
    both, responses = problem(rng, n_voxels=60)
    groups = [columns(both, 0, 1), columns(both, 1, 3)]
    solver = GainSolver(columns(both, 3), groups, [300, 1000], widen=True, share_alpha=share_alpha)
    before = solver.score(responses)
    # Every fit's test R changes its sign with the test run, so only the same choices do.
    responses[2] = -responses[2]
    after = solver.score(responses)
    np.testing.assert_allclose(before.model.fold_inner[2], after.model.fold_inner[2], atol=1e-5)
    np.testing.assert_array_equal(before.model.fold_alpha[2], after.model.fold_alpha[2])
    np.testing.assert_allclose(before.baseline[2], -after.baseline[2], atol=1e-5)
    np.testing.assert_allclose(before.gain[2], -after.gain[2], atol=1e-5)
    assert (before.model.fold_alpha != after.model.fold_alpha).mean() > 0.1


def test_banded_ridge_equals_himalaya(rng):
    both, responses = map(centred, problem(rng, n_features=70, n_voxels=30))
    spaces, alphas = [columns(both, 0, 10), columns(both, 10)], np.array([1.0, 30, 1000])
    weights = np.array([[0.9, 0.1], [0.5, 0.5], [0.02, 0.98]])
    ours = banded_ridge(spaces, responses, alphas, weights)
    train = [np.vstack(space[1:]) for space in spaces]
    labels = np.repeat([1, 2, 3], [len(run) for run in both[1:]])
    deltas, dual, _ = solve_multiple_kernel_ridge_random_search(
        np.stack([x @ x.T for x in train]),
        np.vstack(responses[1:]),
        n_iter=weights,
        alphas=alphas,
        cv=list(LeaveOneGroupOut().split(labels, groups=labels)),
        score_func=correlation_score,
        return_weights="dual",
        progress_bar=False,
    )
    parts = zip(spaces, train, np.exp(deltas), strict=True)
    prediction = sum(space[0] @ x.T @ dual * scale for space, x, scale in parts)
    np.testing.assert_allclose(ours.fold_r[0], correlate(prediction, responses[0]), atol=1e-5)
    chosen = weights[ours.fold_band[0].astype(int)].T / ours.fold_alpha[0]
    np.testing.assert_allclose(chosen, np.exp(deltas), rtol=1e-5)
    assert len(set(ours.fold_band[0])) > 1


def test_planted_variance_is_partitioned(rng):
    only_a, common, only_b = rng.standard_normal((3, 4, 600, 2))
    a, b = np.dstack([only_a, common]), 100 * np.dstack([common, only_b])
    responses = np.dstack([only_a[..., 0], only_b[..., 0], common[..., 0]])
    responses += rng.standard_normal(responses.shape)
    alone = [nested_ridge(space, responses, widen=True).r for space in (a, b)]
    parts = partition(*alone, banded_ridge([a, b], responses, widen=True).r)
    np.testing.assert_allclose(list(parts.values()), 0.5 * np.eye(3), atol=0.04)


def test_a_grid_widens_while_a_responsive_voxel_improves(rng):
    designs, responses = problem(rng, (60, 50, 70, 64), n_features=40, n_voxels=40)
    designs = [x * np.logspace(0, -1, 40) for x in designs]
    grid = 10 * STEP ** np.arange(-6, 11)
    inner, test = brute_force_ridge(designs, responses, grid)
    scores = nested_ridge(designs, responses, grid[6:11], widen=True)
    assert np.array_equal(scores.alphas, grid[6:11])
    top = np.linalg.norm(np.vstack(centred(designs)), 2) ** 2
    last = np.searchsorted(grid, 10 * top)  # beyond it, an alpha only rescales the prediction
    for fold, voxel in np.ndindex(scores.fold_r.shape):
        curve = inner[:, fold, voxel]
        at = 6 + curve[6:11].argmax()
        step = {6: -1, 10: 1}.get(at, 0)
        while step and 0 < at < last and curve[at + step] > curve[at] > 3 / np.sqrt(244):
            at += step
        assert scores.fold_r[fold, voxel] == pytest.approx(test[at, fold, voxel], abs=1e-5)
    assert (scores.fold_alpha < 9).any()


@pytest.mark.parametrize("scale", [1e-6, 1e-2, 1e2, 1e6])
def test_features_of_another_scale_are_not_handicapped(rng, scale):
    designs, responses = problem(rng, (60, 50, 70, 64), n_features=150, n_voxels=100)
    best = nested_ridge(designs, responses, np.logspace(-1, 6, 15)).r.mean()
    scaled = [scale * x for x in designs]
    assert nested_ridge(scaled, responses, widen=True).r.mean() > best - 0.005
    if 1e-3 < scale < 1e3:
        assert nested_ridge(scaled, responses, np.logspace(0, 4, 5)).r.mean() < best - 0.01


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("n_features", [20, 200])
def test_the_estimator_equals_himalaya(rng, n_features, device):
    designs, responses = map(centred, problem(rng, n_features=n_features))
    x, y, new = np.vstack(designs), np.vstack(responses), rng.standard_normal((9, n_features))
    runs = np.repeat(list("dcba"), [len(run) for run in designs])
    ours = clone(RunRidgeCV([1, 30, 1000], device=device)).fit(x, y + 7, groups=runs)
    folds = list(LeaveOneGroupOut().split(x, groups=runs))
    options = {"cv": folds, "solver_params": {"score_func": correlation_score}}
    peer = KernelRidgeCV(np.array([1.0, 30, 1000]), **options).fit(x, y)
    np.testing.assert_allclose(ours.best_alphas_, peer.best_alphas_)
    np.testing.assert_allclose(ours.cv_scores_, peer.cv_scores_, atol=1e-5)
    np.testing.assert_allclose(ours.predict(new), peer.predict(new) + 7, atol=1e-4)
    assert ours.fit(x, y[:, 0], runs).predict(new).shape == (9,)
    with pytest.raises(InputError, match="groups"):
        ours.fit(x, y)
