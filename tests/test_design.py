import numpy as np
import pytest
from nilearn.glm.first_level import compute_regressor

from lmfmri.data.clock import Scans
from lmfmri.data.stimulus.features import Features
from lmfmri.data.stimulus.story import make_story
from lmfmri.data.stimulus.timings import Timings
from lmfmri.data.study import Run
from lmfmri.encoding import hrf_matrix, lanczos_matrix
from lmfmri.scoring.design import Design, design_grid, design_labels


@pytest.mark.filterwarnings("ignore:Some stimulus onsets")
@pytest.mark.parametrize("hrf", ["spm", "glover"])
@pytest.mark.parametrize("seed", range(12))
def test_equals_nilearn(seed, hrf):
    rng = np.random.default_rng(seed)
    tr, first = rng.choice([0.72, 1.0, 1.5, 2.0, 2.0045, 13.0]), rng.choice([0, 0, 1, 20, -4])
    scans = first + tr * np.arange(rng.integers(20, 200))
    # Rounded times fall on the fine grid, and some events lie outside the run.
    events = np.round(rng.uniform(first - 40, scans[-1] + 10, 300), rng.choice([1, 6]))
    features = rng.standard_normal((300, 2))
    expected = [
        compute_regressor((events, np.ones(300), column), hrf, scans, oversampling=10)[0]
        for column in features.T
    ]
    np.testing.assert_allclose(
        hrf_matrix(events, scans, hrf) @ features, np.hstack(expected), atol=1e-10
    )


def test_size_grows_with_the_words_alone():
    events = np.linspace(0, 40_000, 100_000)
    assert hrf_matrix(events, 2.0 * np.arange(20_000)).nnz < 20 * len(events)


def test_lanczos_equals_its_definition(rng):
    events, scans = rng.uniform(-20, 100, 300), 3 + 1.5 * np.arange(50)
    x = (scans[:, None] - events) / 1.5
    expected = (np.abs(x) < 3) * 3 * np.sin(np.pi * x) * np.sin(np.pi * x / 3) / (np.pi * x) ** 2
    np.testing.assert_allclose(lanczos_matrix(events, scans).toarray(), expected, atol=1e-12)


def test_delays_follow_the_word_and_an_onset_comes_before_an_offset():
    story = make_story(Timings(["word"], np.array([8.0]), np.array([10.0])))
    word = [Features(np.ones((1, 1), dtype="f4"))]
    for event, scan in (("onset", 3), ("offset", 4)):
        (design,) = Design(hrf="fir", event=event).matrices(
            Run(story, Scans(20, 2.0, 2.0)), 2.0, word
        )
        np.testing.assert_allclose(design, np.eye(20)[:, scan + 1 : scan + 5], atol=1e-6)


def test_a_grid_of_designs_is_named_by_what_varies():
    designs = design_grid(hrf=["spm", "fir"], delays=[[2, 4], [3]], pooling="last")
    assert [d.pooling for d in designs] == ["last"] * 3
    assert design_labels(designs)[1:] == ["hrf=fir delays=2+4", "hrf=fir delays=3"]
    assert design_labels(design_grid(hrf="fir", delays=[2, 4])) == [""]
