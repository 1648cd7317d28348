import numpy as np
import pytest
from oracles import correlate

from lmfmri.encoding import shared_response as srm
from lmfmri.stats.group import top_share

SCANS = [40, 55, 45, 50]


def subjects(rng, n_voxels=(60, 60, 45, 70, 60), strength=1.0, rank=3):
    """(voxels, scans) arrays whose first 15 voxels mix a shared response, each in its own way."""
    shared = rng.standard_normal((rank, sum(SCANS)))
    data = [rng.standard_normal((n, sum(SCANS))) for n in n_voxels]
    for series in data:
        series[:15] += strength * rng.standard_normal((15, rank)) @ shared
    return [np.float32(series) for series in data]


def fast(data, k):
    grams = [srm.gram_matrix(series) for series in data]
    shared = srm.fit_shared_response(grams, SCANS, k)
    return [
        srm.predict_subject(y, gram, shared, SCANS) for y, gram in zip(data, grams, strict=True)
    ]


def plain(data, k, held, run):
    """The deterministic model in voxel space, from the pooled principal components."""
    run_of = np.repeat(range(len(SCANS)), SCANS)
    train = [np.float64(series[:, ~np.isin(run_of, held)]) for series in data]
    response = np.linalg.svd(np.vstack(train), full_matrices=False).Vh[:k]
    for _ in range(11):
        parts = [np.linalg.svd(y @ response.T, full_matrices=False) for y in train]
        maps = [part.U @ part.Vh for part in parts]
        response = np.mean([w.T @ y for w, y in zip(maps, train, strict=True)], axis=0)
    test = [series[:, run_of == run] for series in data]
    projected = [w.T @ y for w, y in zip(maps, test, strict=True)]
    return [
        correlate((w @ (sum(projected) - own)).T, y.T)
        for w, own, y in zip(maps, projected, test, strict=True)
    ]


def test_equals_the_plain_model_in_voxel_space(rng):
    data = subjects(rng)
    found = fast(data, 3)
    for t, v in [(0, 0), (3, 3), (0, 2), (2, 0), (1, 3)]:
        for ours, expected in zip(found, plain(data, 3, [t, v], v), strict=True):
            np.testing.assert_allclose(ours[t, v], expected, atol=2e-4)


def test_the_choice_for_a_fold_owes_nothing_to_its_test_run(rng):
    data = subjects(rng)
    before = fast(data, 5)[0]
    for series in data:
        series[:, 40:95] = rng.standard_normal((len(series), 55))
    after = fast(data, 5)[0]
    np.testing.assert_allclose(after[1, [0, 2, 3]], before[1, [0, 2, 3]], atol=1e-5)
    assert np.abs(after[0, 2] - before[0, 2]).max() > 0.01


@pytest.mark.parametrize("k", [3, 8, 20])
def test_the_top_quarter_is_the_planted_one_for_any_number_of_components(rng, k):
    r = np.mean([each.diagonal().mean(axis=1) for each in fast(subjects(rng, [60] * 6), k)], axis=0)
    assert np.flatnonzero(top_share(r, 0.25)).tolist() == list(range(15))


def test_with_no_shared_signal_the_ceiling_is_zero(rng):
    r = np.array([each.diagonal() for each in fast(subjects(rng, [200] * 8, strength=0), 5)])
    assert abs(r.mean()) < 0.006


def test_a_subject_with_fewer_voxels_than_components(rng):
    assert all(np.isfinite(r).all() for r in fast(subjects(rng, (60, 15, 60, 60)), 20))
