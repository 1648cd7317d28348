"""Means over subjects and folds, and the comparisons that rest on them."""

import numpy as np
import pytest
from scipy import stats

from lmfmri.stats.paired import Spread, estimate, holm


def crossed(rng, by_subject, by_fold, shape=(20, 6)):
    values = rng.standard_normal(shape) + by_fold * rng.standard_normal(shape[1])
    return values + by_subject * rng.standard_normal((shape[0], 1))


def test_without_folds_it_is_a_t_test_over_subjects(rng):
    values = rng.standard_normal(9)
    test = stats.ttest_1samp(values, 0)
    expected = (values.mean(), *test.confidence_interval(), test.pvalue)
    assert estimate([*values, np.nan])[:4] == pytest.approx(expected)
    np.testing.assert_equal(estimate([0.5])[:4], (0.5, np.nan, np.nan, np.nan))


@pytest.mark.parametrize(("by_subject", "by_fold"), [(0, 0), (2, 0), (0, 1), (1, 1), (0, 5)])
def test_the_level_holds_whichever_source_of_luck_is_larger(rng, by_subject, by_fold):
    found = [estimate(crossed(rng, by_subject, by_fold)) for _ in range(2000)]
    assert np.mean([each.p <= 0.05 for each in found]) < 0.065
    assert all((each.p <= 0.05) == (each.low > 0 or each.high < 0) for each in found)
    effect = 4 * np.std([each.value for each in found])
    passed = [estimate(crossed(rng, by_subject, by_fold) + effect).low > 0 for _ in range(200)]
    assert np.mean(passed) > 0.7


def test_one_subject_is_tested_over_folds_with_room_for_their_dependence(rng):
    values = rng.standard_normal((1, 8))
    assert estimate(values).standard_error == pytest.approx(2**0.5 * stats.sem(values[0]))


def test_the_spread_of_seeds_widens_an_interval(rng):
    values = crossed(rng, 0, 0) + 1
    alone, with_seeds = estimate(values), estimate(values, [Spread(0.25, 2)])
    assert with_seeds.standard_error**2 == pytest.approx(alone.standard_error**2 + 0.25)
    assert alone.p < 0.05 < with_seeds.p


def test_identical_models_do_not_differ():
    assert estimate(np.zeros((5, 4)))[:4] == (0, 0, 0, 1)


def test_holms_correction():
    found = holm(np.array([0.04, 0.01, np.nan, 0.011, 0.9]), 5)
    np.testing.assert_allclose(found, [0.12, 0.05, np.nan, 0.05, 1])


def test_subjects_with_their_own_stories_keep_the_level(rng):
    passed = []
    for _ in range(600):
        scores = rng.normal(0, 1, (12, 1)) + rng.normal(0, 1, 8) + rng.normal(0, 0.5, (12, 8))
        heard = rng.random(scores.shape) < np.linspace(0.9, 0.2, 8)
        passed.append(estimate(np.where(heard, scores, np.nan)).p <= 0.05)
    assert 0.005 < np.mean(passed) < 0.07
