import numpy as np
import pytest
from scipy import signal, stats

from lmfmri.encoding import nested_ridge
from lmfmri.encoding.nulls import (
    ALPHAS,
    autocorrelation,
    block_permuted,
    draw_lags,
    shift_null,
    shifted_products,
)
from lmfmri.stats.nulls import false_discovery, pooled_p, shift_p


def smooth_noise(rng, shape, memory):
    return signal.lfilter([1], [1, -memory], rng.standard_normal(shape), axis=-2)


def gram_of(responses):
    y = np.vstack(responses)
    return y @ y.T


@pytest.mark.parametrize("n_features", [3, 90])
def test_all_shifts_at_once_equal_refits_of_shifted_responses(rng, n_features):
    sizes, folds = [20, 17, 23], [slice(0, 20), slice(20, 37), slice(37, 60)]
    x, y = rng.standard_normal((60, n_features)), rng.standard_normal((60, 4))
    lags = draw_lags(sizes, 5)
    expected = np.zeros((len(ALPHAS), len(lags)))
    for (row, draw), _ in np.ndenumerate(expected):
        moved = np.vstack([np.roll(y[f], -n, 0) for f, n in zip(folds, lags[draw], strict=True)])
        penalty = ALPHAS[row] * np.linalg.norm(x, 2) ** 2 * np.eye(n_features)
        for fold in folds:
            a, b = np.delete(x, fold, axis=0), np.delete(moved, fold, axis=0)
            prediction = x[fold] @ np.linalg.solve(a.T @ a + penalty, a.T @ b)
            expected[row, draw] += (prediction * moved[fold]).sum()
    assert not lags[0].any()
    np.testing.assert_allclose(shifted_products(x, y @ y.T, folds, lags), expected, atol=1e-7)


def test_a_gain_needs_more_than_the_nuisance_explains(rng):
    nuisance, extra = smooth_noise(rng, (2, 4, 60, 2), 0.5)
    designs, lags = np.dstack([nuisance, extra]), draw_lags([60] * 4, 199)
    noise = smooth_noise(rng, (4, 60, 30), 0.5)
    explained = noise + nuisance @ rng.standard_normal((2, 30))
    assert shift_p(shift_null(designs, gram_of(explained), lags)) == 1 / 200
    with_nuisance = shift_null(designs, gram_of(explained), lags, nuisance)
    np.testing.assert_allclose(
        with_nuisance, shift_null(designs, gram_of(noise), lags, nuisance), atol=1e-6
    )
    more = explained + 0.3 * extra @ rng.standard_normal((2, 30))
    assert shift_p(shift_null(designs, gram_of(more), lags, nuisance)) == 1 / 200
    assert shift_p(shift_null(nuisance, gram_of(more), lags, nuisance)) == 1


def test_shifts_hold_their_level_where_a_t_test_over_subjects_does_not(rng):
    lags, ours, naive = draw_lags([50] * 4, 19), [], []
    for _ in range(1000):
        responses = smooth_noise(rng, (4, 50, 1), 0.6) + smooth_noise(rng, (4, 50, 20), 0.6)
        designs = smooth_noise(rng, (4, 50, 1), 0.6)
        ours.append(shift_p(shift_null(designs, gram_of(responses), lags)))
        if len(naive) < 200:
            r = nested_ridge(designs, responses, [1]).r
            naive.append(stats.ttest_1samp(r, 0, alternative="greater").pvalue)
    assert 0.03 < np.mean(np.array(ours) <= 0.05) < 0.07
    assert np.mean(np.array(naive) <= 0.05) > 0.15


def test_blocks_stay_whole_and_each_voxel_has_its_own_order(rng):
    (permuted,) = block_permuted([np.tile(np.arange(23)[:, None], 50)], 5, rng)
    assert (np.arange(23) == np.sort(permuted, axis=0).T).all()
    assert (np.diff(permuted, axis=0)[permuted[1:] % 5 > 0] == 1).all()
    assert len(np.unique(permuted, axis=1).T) > 30


def test_a_subjects_map_holds_its_level_at_any_autocorrelation(rng):
    designs = smooth_noise(rng, (4, 100, 10), 0.7)
    responses = np.dstack([smooth_noise(rng, (4, 100, 1000), memory) for memory in (0, 0.7)])
    responses[..., :100] += 0.15 * designs @ rng.standard_normal((10, 100))
    responses[..., -1] = np.nan
    observed = nested_ridge(designs, responses, [10, 1000]).r
    permuted = block_permuted(np.tile(responses, 5), 10, rng)
    null = nested_ridge(designs, permuted, [10, 1000]).r.reshape(5, -1)
    p = pooled_p(observed, null, autocorrelation(responses))
    for idle in (p[100:1000], p[1000:-1]):
        assert np.mean(idle <= 0.05) == pytest.approx(0.05, abs=0.025)
    found = false_discovery(p) <= 0.1
    assert found[:100].sum() > 90
    assert found[100:].sum() < 0.2 * found.sum()
    assert np.isnan(p[-1])
