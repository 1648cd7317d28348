"""A new family, control or BOLD format is one new piece of code and one line in a table."""

from typing import Annotated

import numpy as np
import pytest
from builders import edit_study
from test_sweep import mlflow_runs
from test_training import make_job

from lmfmri import api
from lmfmri.data.fmri.bold import FORMATS, read_bold
from lmfmri.data.space import Space
from lmfmri.data.study import load_study
from lmfmri.models.sources import load_model
from lmfmri.scoring.controls.control import Control
from lmfmri.store import Store
from lmfmri.sweep import Controls
from lmfmri.training import loop
from lmfmri.training.families import FAMILIES
from lmfmri.training.families.family import Family
from lmfmri.training.transformers import Gpt2Recipe


class Steady(Family):
    """GPT-2 at a constant learning rate."""

    name, title = "steady", "Steady GPT-2"

    def recipe(self):
        class Recipe(Gpt2Recipe):
            def decay(self, progress):
                return 1.0

        return Recipe


class Peak(Control):
    """Each subject's highest R."""

    kind = "peak"
    columns = ("peak_r",)

    def summarise(self):
        fits = (self.panel.read(self.problem, each.shards) for each in self.panel.subjects)
        return {"peak_r": [fit["r"].mean(axis=0).max() for fit in fits]}


def test_a_family(books, tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, "steady", Steady())
    job = make_job(store := Store(tmp_path), books, "steady", learning_rate=1e-2, epochs=1)
    first, *_, last = loop.train(store, job, [job.n_steps(store)], "cpu")
    assert last.validation_loss < first.validation_loss
    assert load_model(str(store.path(last.checkpoint))).loss(["the"]).n_tokens == 1


@pytest.mark.usefixtures("shared_ray")
def test_a_control(study, tmp_path):
    class More(Controls):
        peak: Annotated[bool, Peak] = True

    results = api.score(study, "word-rate", tmp_path, controls=More(shifts=0, gain=False))
    expected = [results.map("word-rate", subject).max() for subject in "123"]
    np.testing.assert_allclose(results.scores.peak_r, expected)
    assert mlflow_runs(tmp_path)[0].data.metrics["peak_r"] == pytest.approx(np.mean(expected))


def test_a_format(study, monkeypatch):
    def open_raw(path):
        return np.fromfile(path).reshape(-1, 5), Space("matrix", (5,))

    monkeypatch.setitem(FORMATS, ".raw", open_raw)
    for file in list(study.parent.glob("*.npy")):
        np.load(file).tofile(file.with_suffix(".raw"))
    edit_study(study, bold="s{subject}_run{run}.raw")
    loaded = load_study(study)
    found = read_bold(loaded.participants["2"].files[0], loaded.first.channels)
    np.testing.assert_array_equal(found, np.load(study.parent / "s2_run1.npy"))
