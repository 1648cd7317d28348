"""The solver in the space of features, against brute force and against the other solver."""

import numpy as np
import pytest
from devices import DEVICES
from oracles import assert_matches_brute_force, correlate
from sklearn.linear_model import Ridge

from lmfmri.encoding import nested_ridge, sizing
from lmfmri.encoding.choice import Pools
from lmfmri.encoding.direct import DirectSolver
from lmfmri.encoding.nulls import ALPHAS as NULL_ALPHAS
from lmfmri.encoding.nulls import draw_lags, draw_orders, held_out_products, permuted_products
from lmfmri.encoding.operators import Operators, solver_budget_gb
from lmfmri.encoding.sizing import Shape, prefers_direct
from lmfmri.encoding.solver import Solver
from lmfmri.encoding.splits import Holdout
from lmfmri.errors import InputError

ALPHAS, SCANS = [0.1, 10.0, 1000.0], [31, 44, 37, 50, 29]
WIDTHS = [1, 7, 40, 150, 300]  # folds and training sets are each taller and wider than some


def simulate(n_features, seed=0, scans=SCANS):
    rng = np.random.default_rng(seed)
    scales = np.arange(1, n_features + 1) ** -0.7
    designs = [3 + rng.standard_normal((n, n_features)) * scales for n in scans]
    weights = rng.standard_normal((n_features, 6)) * np.arange(6) / 3
    return designs, [5 + x @ weights + rng.standard_normal((len(x), 6)) for x in designs]


def centred(arrays):
    return [each - each.mean(axis=0) for each in arrays]


@pytest.mark.parametrize("criterion", ["r", "r2"])
@pytest.mark.parametrize("n_features", WIDTHS)
@pytest.mark.parametrize("device", DEVICES)
def test_nested_scores_equal_brute_force(n_features, criterion, device):
    designs, responses = simulate(n_features)
    solver = DirectSolver(designs, None, ALPHAS, criterion, device)
    scores, _ = solver.score_in_pools(responses, Pools([1] * 6, sum(SCANS), criterion))
    assert_matches_brute_force(scores, designs, responses, ALPHAS, criterion)


@pytest.mark.parametrize("n_features", WIDTHS)
@pytest.mark.parametrize("device", DEVICES)
def test_both_solvers_give_the_same_joint_fits(n_features, device):
    (designs, responses), (nuisance, _) = simulate(n_features), simulate(3, seed=1)
    nuisance = [np.hstack([z, x[:, :1]]) for z, x in zip(nuisance, designs, strict=True)]
    responses[2][:, 0] = 1
    direct = DirectSolver(designs, nuisance, ALPHAS, device=device).tabulate(responses, ALPHAS)
    other = Solver(Operators(designs, nuisance), ALPHAS, device=device).tabulate(responses, ALPHAS)
    assert np.isnan(direct.test[..., 0]).all()
    np.testing.assert_allclose(direct, other, atol=2e-5)


@pytest.mark.parametrize("n_features", WIDTHS)
@pytest.mark.parametrize("device", DEVICES)
def test_a_held_out_test_equals_brute_force_and_shapes_no_choice(n_features, device):
    designs, responses = simulate(n_features)
    solver = DirectSolver(designs, None, ALPHAS, device=device, holdout=Holdout(2, 3))
    inner, test = solver.tabulate(responses, ALPHAS)
    xs, ys = centred(designs), centred(responses)

    def r(alpha, fold):
        x, y = (np.vstack([each[n] for n in range(3) if n != fold]) for each in (xs, ys))
        return correlate(ys[fold], Ridge(alpha, solver="svd").fit(x, y).predict(xs[fold]))

    for index, alpha in enumerate(ALPHAS):
        expected = np.mean([r(alpha, fold) for fold in range(3)], axis=0)
        np.testing.assert_allclose(inner[index, 0], np.tile(expected, (6, 1)), atol=1e-5)
        by_story = test[index, 0].reshape(2, 3, -1).mean(axis=1)
        np.testing.assert_allclose(by_story, [r(alpha, 3), r(alpha, 4)], atol=1e-5)
    changed = solver.tabulate([*responses[:3], responses[3][::-1], -responses[4]], ALPHAS)
    np.testing.assert_allclose(changed.inner, inner, atol=1e-6)


def test_a_tiny_alpha_is_solved_in_float64():
    designs, responses = simulate(40)
    scores, _ = DirectSolver(designs, None, [1e-7]).score_in_pools(responses, Pools([6], 1))
    assert_matches_brute_force(scores, designs, responses, [1e-7])


def test_nested_ridge_chooses_it_for_long_runs(monkeypatch):
    assert prefers_direct(Shape([4500] * 6, 3072))
    assert not prefers_direct(Shape([313] * 9, 768))
    assert not prefers_direct(Shape([320] * 25, 9984))
    monkeypatch.setattr(sizing, "_DIRECT_FROM_ROWS", 0)
    designs, responses = simulate(7)
    assert prefers_direct(Shape(SCANS, 7))
    scores = nested_ridge(designs, responses, ALPHAS)
    assert_matches_brute_force(scores, designs, responses, ALPHAS)


def test_memory_is_sized_from_the_job_and_the_machine():
    long = Shape([5400] * 5 + [291], 9984, 6, Holdout(1, 6))
    assert solver_budget_gb(Shape([313] * 9, 3840), None, 18) == 4
    assert 4 < solver_budget_gb(long, None, 18) < 18
    with pytest.raises(InputError, match="but this machine can give 5 GB"):
        solver_budget_gb(long, None, 5)
    with pytest.raises(InputError, match="but memory_gb is 4"):
        solver_budget_gb(long, 4)


@pytest.mark.parametrize("n_features", [7, 300])
def test_the_held_out_null_equals_shifting_the_test(n_features):
    xs, ys = map(centred, simulate(n_features))
    x, y, n_train = np.vstack(xs), np.vstack(ys), sum(SCANS[:3])
    folds, lags = [slice(112, 162), slice(162, 191)], draw_lags(SCANS[3:], 5)
    found = held_out_products(x, y @ y[n_train:].T, folds, lags)
    for sums, share in zip(found, NULL_ALPHAS, strict=True):
        ridge = Ridge(share * np.linalg.norm(x[:n_train], 2) ** 2, fit_intercept=False)
        prediction = ridge.fit(x[:n_train], y[:n_train]).predict(x[n_train:])
        shifted = [np.vstack([np.roll(ys[3], -a, 0), np.roll(ys[4], -b, 0)]) for a, b in lags]
        np.testing.assert_allclose(sums, [np.vdot(prediction, each) for each in shifted])


def test_the_permutation_null_equals_refitting_and_keeps_passages_whole():
    orders = draw_orders([[2, 3, 1, 4], [5, 5], [1] * 10], 4)
    assert orders[0].tolist() == list(range(30))
    assert (orders // 10 == np.arange(30) // 10).all()
    assert (np.diff(orders[:, 10:20].reshape(-1, 5)) == 1).all()
    assert len(set(map(tuple, orders))) == 5
    x, y = (np.vstack(centred(each)) for each in simulate(7, scans=[10] * 3))
    folds = [slice(n, n + 10) for n in (0, 10, 20)]
    ridge = Ridge(NULL_ALPHAS[2] * np.linalg.norm(x, 2) ** 2, fit_intercept=False)
    for order, found in zip(orders, permuted_products(x, y @ y.T, folds, orders)[2], strict=True):
        fits = (ridge.fit(np.delete(x, f, 0), np.delete(y[order], f, 0)) for f in folds)
        sums = [np.vdot(fit.predict(x[f]), y[order][f]) for fit, f in zip(fits, folds, strict=True)]
        assert found == pytest.approx(sum(sums))
