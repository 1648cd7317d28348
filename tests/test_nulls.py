import numpy as np
import pytest
from scipy import signal, stats

from lmfmri.encoding import nested_ridge
from lmfmri.encoding.nulls import autocorrelation, block_permuted, shifted
from lmfmri.stats.nulls import false_discovery, gain_p, pooled_p, shift_p


def smooth_noise(rng, shape, memory):
    return signal.lfilter([1], [1, -memory], rng.standard_normal(shape), axis=-2)


def test_shifting_the_response_equals_shifting_the_stimulus(rng):
    designs, responses = rng.standard_normal((3, 30, 8)), rng.standard_normal((3, 30, 4))
    moved = [run.reshape(30, 3, 4) for run in shifted(responses, range(3))]
    centred = responses - responses.mean(axis=1, keepdims=True)
    np.testing.assert_allclose([run[:, 0] for run in moved], centred, atol=1e-6)
    lags = [
        np.abs(y - run[0, 2]).sum(axis=1).argmin() for y, run in zip(centred, moved, strict=True)
    ]
    rolled = [np.roll(x, lag, axis=0) for x, lag in zip(designs, lags, strict=True)]
    found = nested_ridge(designs, [run[:, 2] for run in moved]).r
    np.testing.assert_allclose(found, nested_ridge(rolled, responses).r, atol=1e-5)
    assert np.array_equal(shifted(responses, range(2, 3))[1], moved[1][:, 2])


def test_what_the_nuisance_explains_is_not_shifted(rng):
    nuisance = rng.standard_normal((3, 30, 2))
    nuisance -= nuisance.mean(axis=1, keepdims=True)
    responses = nuisance @ rng.standard_normal((2, 4))
    np.testing.assert_allclose(
        shifted(responses, range(5), nuisance), np.tile(responses, 5), atol=1e-6
    )


def test_shifts_hold_their_level_where_a_t_test_over_subjects_does_not(rng):
    responses = smooth_noise(rng, (4, 50, 1), 0.6) + smooth_noise(rng, (4, 50, 20), 0.6)
    moved, ours, naive = shifted(responses, range(20)), [], []
    for _ in range(300):
        r = nested_ridge(smooth_noise(rng, (4, 50, 1), 0.6), moved, [1]).r.reshape(20, 20)
        ours.append(shift_p(r.mean(axis=1)))
        naive.append(stats.ttest_1samp(r[0], 0, alternative="greater").pvalue)
    assert 0.02 < np.mean(np.array(ours) <= 0.05) < 0.09
    assert np.mean(np.array(naive) <= 0.05) > 0.15


def test_a_gain_is_tested_against_zero_or_a_higher_null():
    spread = np.linspace(-0.009, 0.009, 19)
    assert shift_p(np.r_[-0.001, spread - 0.02]) == 1 / 20
    assert gain_p(np.r_[-0.001, spread - 0.02]) == 12 / 20
    assert gain_p(np.r_[0.01, spread - 0.02]) == 1 / 20
    assert gain_p(np.r_[0.01, spread + 0.02]) == 1
    assert np.isnan(gain_p(np.r_[np.nan, spread]))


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
