from itertools import product

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.second_level import SecondLevelModel
from nilearn.masking import apply_mask
from scipy import stats

from lmfmri.data.space import Space
from lmfmri.stats.group import Statistics, group_test, overlap, smooth, story_variance, top_share

GRID = Space("volume", (8, 9, 7), np.diag([4.0, 4, 3, 1]))
CHANNELS = np.flatnonzero(np.arange(GRID.size) % 8 > 1)
CORRECTIONS = ["bonferroni", "fdr", "permutation"]


def test_smoothed_t_equals_nilearns_second_level_model(rng):
    maps = np.float32(rng.standard_normal((9, len(CHANNELS))) + 0.2)

    def image(values):
        return nibabel.Nifti1Image(np.nan_to_num(GRID.spread(CHANNELS, values)), GRID.affine)

    mask = image(np.ones(len(CHANNELS)))
    model = SecondLevelModel(mask, smoothing_fwhm=6)
    model.fit([image(each) for each in maps], design_matrix=pd.DataFrame({"mean": np.ones(9)}))
    expected = apply_mask(model.compute_contrast(output_type="stat"), mask)
    found = group_test(smooth(maps, GRID, CHANNELS, 6), Statistics(), two_sided=False).t
    np.testing.assert_allclose(apply_mask(image(found), mask), expected, atol=1e-4)


def test_smoothing_keeps_missing_voxels_missing_and_a_flat_map_flat():
    maps = np.full((1, len(CHANNELS)), 0.3, np.float32)
    maps[0, 40] = np.nan
    np.testing.assert_allclose(smooth(maps, GRID, CHANNELS, 6), maps, rtol=1e-5)


@pytest.mark.parametrize("two_sided", [False, True])
def test_p_values_equal_scipys_with_missing_subjects(rng, two_sided):
    maps = rng.standard_normal((10, 30)) + np.linspace(-2, 3, 30)
    maps[:4, 5], maps[2:, 0] = np.nan, np.nan
    side = "two-sided" if two_sided else "greater"
    p = stats.ttest_1samp(maps[:, 1:], 0, nan_policy="omit", alternative=side).pvalue
    for correction, expected in [
        ("bonferroni", (29 * p).clip(max=1)),
        ("fdr", stats.false_discovery_control(p)),
    ]:
        test = group_test(maps, Statistics(correction=correction), two_sided=two_sided)
        np.testing.assert_allclose(test.p, [np.nan, *expected], rtol=1e-8)
        assert not test.significant[0]


def test_sign_flips_approach_the_exact_test(rng):
    maps = rng.standard_normal((7, 6)) + np.linspace(0, 2, 6)
    flipped = [
        stats.ttest_1samp(np.array(s)[:, None] * maps, 0).statistic
        for s in product([1, -1], repeat=7)
    ]
    exact = (np.abs(flipped).max(axis=1)[:, None] >= np.abs(flipped[0])).mean(axis=0)
    found = group_test(
        maps, Statistics(correction="permutation", permutations=40_000), two_sided=True
    )
    np.testing.assert_allclose(found.p, exact, atol=0.01)


@pytest.mark.parametrize("two_sided", [False, True])
@pytest.mark.parametrize("correction", CORRECTIONS)
def test_family_wise_error_on_null_data_is_nominal(rng, correction, two_sided):
    settings, n = Statistics(correction=correction, permutations=199), 400
    nulls = (
        smooth(rng.standard_normal((12, len(CHANNELS)), np.float32), GRID, CHANNELS, 6)
        for _ in range(n)
    )
    rate = np.mean(
        [group_test(maps, settings, two_sided=two_sided).significant.any() for maps in nulls]
    )
    assert abs(rate - 0.05) < 3 * np.sqrt(0.05 * 0.95 / n)


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_a_planted_effect_is_found_and_a_negative_one_only_two_sided(rng, correction):
    maps = rng.standard_normal((20, 500)) + np.r_[[2] * 20, [-2] * 20, [0] * 460]
    one, two = (
        group_test(maps, Statistics(correction=correction), two_sided=s).significant
        for s in (False, True)
    )
    assert one[:20].all()
    assert not one[20:40].any()
    assert two[:40].all()
    assert two[40:].sum() <= (10 if correction == "fdr" else 1)


def test_identical_models_differ_nowhere():
    assert not group_test(np.zeros((8, 5)), Statistics(), two_sided=True).significant.any()


def test_a_map_holds_its_level_against_luck_that_subjects_share(rng):
    strength, ours, over_subjects = np.linspace(0, 2, 300), [], []
    for _ in range(200):
        by_fold = strength * rng.standard_normal((6, 300)) + rng.standard_normal((12, 6, 300))
        maps, story = by_fold.mean(axis=1), story_variance(by_fold.mean(axis=0), strength)
        ours.append(group_test(maps, Statistics(), two_sided=True, story=story).significant.any())
        over_subjects.append(group_test(maps, Statistics(), two_sided=True).significant.any())
    assert np.mean(ours) <= 0.05 < 0.9 < np.mean(over_subjects)
    assert group_test(maps + 3, Statistics(), two_sided=True, story=story).significant[:100].all()


def test_top_shares_and_overlap():
    assert top_share(np.arange(26_164.0), 0.25).sum() == 6541
    assert top_share(np.arange(26_164.0), 0.1).sum() == 2617
    a, b = (
        top_share(np.array([np.nan, 4, 3, 2, 1]), 0.5),
        top_share(np.array([0.0, 0, 5, 5, np.nan]), 0.5),
    )
    assert (a.tolist(), overlap([a, b])) == ([False, True, True, False, False], 0.5)
