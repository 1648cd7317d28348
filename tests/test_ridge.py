import subprocess
import sys
import textwrap

import numpy as np
import pytest
from devices import DEVICES
from oracles import assert_matches_brute_force
from scipy import signal

from lmfmri.encoding import PAPER_ALPHAS, hrf_matrix, nested_ridge
from lmfmri.encoding.operators import Operators
from lmfmri.encoding.solver import Solver
from lmfmri.errors import InputError


def problem(rng, n_scans=(30, 24, 35, 28), n_features=50, n_voxels=12, scale=1.0):
    weights = rng.standard_normal((n_features, n_voxels)) * rng.uniform(0, 0.5, n_voxels)
    designs = [rng.standard_normal((n, n_features)) + rng.standard_normal() for n in n_scans]
    responses = [x @ weights + rng.standard_normal((len(x), n_voxels)) + 5 for x in designs]
    return [scale * x for x in designs], responses


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("criterion", ["r", "r2"])
@pytest.mark.parametrize("n_features", [1, 7, 26, 50, 90, 300])
def test_equals_brute_force(rng, n_features, criterion, device):
    designs, responses = problem(rng, n_features=n_features)
    scores = nested_ridge(designs, responses, criterion=criterion, device=device)
    assert_matches_brute_force(scores, designs, responses, PAPER_ALPHAS, criterion)
    np.testing.assert_array_equal(scores.r, scores.fold_r.mean(axis=0))


@pytest.mark.parametrize("seed", range(25))
def test_equals_brute_force_on_any_shape_and_scale(seed):
    rng = np.random.default_rng(seed)
    n_scans = rng.integers(8, 40, size=rng.integers(3, 6))
    n_features, scale = int(10 ** rng.uniform(0, 2.4)), 10 ** rng.uniform(-3, 3)
    designs, responses = problem(rng, n_scans, n_features, n_voxels=5, scale=scale)
    alphas = 10 ** rng.uniform(-2, 5, size=4)
    assert_matches_brute_force(nested_ridge(designs, responses, alphas), designs, responses, alphas)


@pytest.mark.parametrize("n_features", [60, 600])
def test_equals_brute_force_in_float32_across_several_blocks(rng, n_features):
    designs, responses = problem(rng, (70, 90, 80), n_features, n_voxels=1100, scale=0.1)
    responses = [np.float32(y) for y in responses]
    assert not Operators(designs).build(10).needs_float64
    scores = nested_ridge(designs, responses, [10, 1000])
    assert_matches_brute_force(scores, designs, responses, [10, 1000])


@pytest.mark.parametrize("seed", range(6))
def test_leaving_out_weak_axes_equals_brute_force_whatever_the_responses_spectrum(seed):
    rng = np.random.default_rng(seed)
    n_features, designs = (70, 200, 500)[seed % 3], []
    for n_scans in rng.integers(70, 110, size=4):
        response = hrf_matrix(np.sort(rng.uniform(0, n_scans, 300)), 1.0 * np.arange(n_scans))
        features = rng.standard_normal((300, n_features)) / np.arange(1, n_features + 1) ** 0.5
        designs.append(response @ features * 10 ** rng.uniform(-1, 0))
    responses = []
    for x in designs:
        white = rng.standard_normal((len(x), 8))
        coloured = [signal.lfilter([1], [1, memory], white, axis=0) for memory in (-0.9, 0.99)]
        responses.append(np.hstack([white, *coloured, x[:, :4], x[:, -4:]]))
    alphas = [1, 100, 1e4]
    rows, columns = np.array([pair.needed for pair in Operators(designs).build(1e4).pairs]).T
    assert columns.max() <= 48
    assert rows.min() <= 48
    assert_matches_brute_force(nested_ridge(designs, responses, alphas), designs, responses, alphas)


def test_low_rank_float32_design(rng):
    mixing = rng.standard_normal((5, 800))
    designs = [np.float32(30 * rng.standard_normal((100, 5)) @ mixing) for _ in range(3)]
    responses = [x[:, :4] / 100 + rng.standard_normal((100, 4)) for x in designs]
    assert_matches_brute_force(nested_ridge(designs, responses), designs, responses, PAPER_ALPHAS)


def test_undefined_voxels_are_nan_and_leave_the_others_alone(rng):
    designs, responses = problem(rng)
    clean = nested_ridge(designs, responses)
    for run in responses:
        run[:, 0], run[:, 1] = np.nan, 1234.567
    responses[1][:, 2], responses[2][3, 3], responses[0][:, 4] = np.nan, np.inf, 0.1
    scores = nested_ridge(designs, responses)
    assert np.isnan(scores.fold_r[:, :5]).all()
    assert np.isnan(scores.fold_alpha[:, :5]).all()
    np.testing.assert_allclose(scores.r[5:], clean.r[5:], atol=1e-7)


def test_a_constant_design_scores_nan(rng):
    designs, responses = problem(rng)
    assert np.isnan(nested_ridge([np.full_like(x, 0.1) for x in designs], responses).r).all()


@pytest.mark.parametrize("loudness", [1, 1e6])
def test_test_data_does_not_choose_alpha(rng, loudness):
    designs, responses = problem(rng, n_voxels=40)
    before = nested_ridge(designs, responses)
    responses[2] = loudness * rng.standard_normal(responses[2].shape)
    after = nested_ridge(designs, responses)
    np.testing.assert_array_equal(after.fold_alpha[2], before.fold_alpha[2])
    assert (after.fold_alpha != before.fold_alpha).any()


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_units_of_the_response_do_not_matter(rng, factor):
    designs, responses = problem(rng)
    scaled = nested_ridge(designs, [np.float32(factor * y) for y in responses])
    np.testing.assert_allclose(scaled.r, nested_ridge(designs, responses).r, atol=1e-5)


def test_shares_at_the_ends_of_the_grid(rng):
    designs, responses = problem(rng, n_features=1500, n_voxels=30)
    noise = [rng.standard_normal(y.shape) for y in responses]
    scores = nested_ridge(designs, noise, [1, 10, 100], criterion="r2")
    assert scores.share_highest_alpha == np.mean(scores.fold_alpha == 100) > 0.9
    assert scores.share_lowest_alpha == np.mean(scores.fold_alpha == 1) < 0.1


def test_a_small_budget_changes_no_score(rng):
    designs, responses = problem(rng, n_features=120, n_voxels=60)
    assert not Solver(Operators(designs, memory_gb=0.001), PAPER_ALPHAS).resident
    small, large = (nested_ridge(designs, responses, memory_gb=gb) for gb in (0.001, 1))
    np.testing.assert_allclose(small.fold_r, large.fold_r, atol=1e-6)


def test_many_features_and_voxels_stay_within_the_budget():
    """The weights of this problem would take 20 GB."""
    script = """
        import resource, numpy as np
        from lmfmri.encoding import nested_ridge
        rng = np.random.default_rng(0)
        x, y = (rng.standard_normal((3, 17, n), dtype="f4") for n in (100_000, 50_000))
        nested_ridge(x[..., :9], y[..., :9], device="cpu")
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert np.isfinite(nested_ridge(x, y, memory_gb=0.15, device="cpu").r).all()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    grown = int(subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)]))
    assert grown * (1 if sys.platform == "darwin" else 1024) < 0.15e9


def test_inputs_are_left_unchanged_and_may_be_read_only_or_integers(rng):
    designs, responses = problem(rng)
    responses = [np.int16(100 * y)[::-1] for y in responses]
    copies = [array.copy() for array in designs + responses]
    for array in designs + responses:
        array.flags.writeable = False
    assert_matches_brute_force(
        nested_ridge(designs, responses, [1, 10]), designs, responses, [1, 10]
    )
    assert all(map(np.array_equal, designs + responses, copies))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"alphas": [0, 1, 10]}, "positive"),
        (lambda x, y: {"designs": [1e8 * np.hstack([a, a**2, a**3]) for a in x]}, "too small"),
        (lambda x, y: {"alphas": []}, "positive"),
        (lambda x, y: {"criterion": "mse"}, "criterion"),
        (lambda x, y: {"memory_gb": 1e-5}, "needs .* GB"),
        (lambda x, y: {"designs": x[:2], "responses": y[:2]}, "at least 3 runs"),
        (lambda x, y: {"responses": y[:3]}, "4 designs but 3 responses"),
        (lambda x, y: {"responses": [y[0], y[1][1:], *y[2:]]}, "run 2 .* expected 24 scans"),
        (lambda x, y: {"designs": [x[0] * np.nan, *x[1:]]}, "run 1 holds NaN"),
    ],
)
def test_refusals(rng, change, message):
    designs, responses = problem(rng)
    with pytest.raises(InputError, match=message):
        nested_ridge(**{"designs": designs, "responses": responses} | change(designs, responses))
