import numpy as np
import pytest
from nilearn.glm.first_level import compute_regressor

from lmfmri.encoding import hrf_matrix


@pytest.mark.filterwarnings("ignore:Some stimulus onsets")
@pytest.mark.parametrize("seed", range(12))
def test_equals_nilearn(seed):
    rng = np.random.default_rng(seed)
    tr, first = rng.choice([0.72, 1.0, 1.5, 2.0, 2.0045, 13.0]), rng.choice([0, 0, 1, 20, -4])
    scans = first + tr * np.arange(rng.integers(20, 200))
    # Rounded times fall on the fine grid, and some events lie outside the run.
    events = np.round(rng.uniform(first - 40, scans[-1] + 10, 300), rng.choice([1, 6]))
    features = rng.standard_normal((300, 2))
    expected = [
        compute_regressor((events, np.ones(300), column), "spm", scans, oversampling=10)[0]
        for column in features.T
    ]
    np.testing.assert_allclose(
        hrf_matrix(events, scans) @ features, np.hstack(expected), atol=1e-10
    )


def test_size_grows_with_the_words_alone():
    events = np.linspace(0, 40_000, 100_000)
    assert hrf_matrix(events, 2.0 * np.arange(20_000)).nnz < 20 * len(events)
