"""A against B, and the answer with which a report opens, through real sweeps."""

import numpy as np
import pandas
import pytest
from bs4 import BeautifulSoup
from builders import write_study
from test_sweep import mlflow_runs

from lmfmri import api
from lmfmri.errors import InputError
from lmfmri.stats.paired import estimate, holm

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_every_pair_is_tested_and_the_report_says_which_model_is_best(tmp_path):
    study, out = write_study(tmp_path / "study", 6, 5, n_channels=2), tmp_path / "out"
    for run in range(1, 6):
        np.save(study.parent / f"noise{run}.npy", np.random.default_rng(run).normal(size=(80, 3)))
    noise = f"features:{study.parent}/noise{{run}}.npy"
    results = api.score(study, ["word-rate", noise, "random"], out, seeds=2)

    table = pandas.read_parquet(out / "comparisons.parquet")
    pandas.testing.assert_frame_equal(table, results.comparisons)
    assert table.groupby("measure").size().to_dict() == {"brain_score": 6, "gain": 6}
    scores = table[table.measure == "brain_score"]
    np.testing.assert_allclose(scores.p_corrected, holm(scores.p.to_numpy(), 6))
    row = scores.set_index(["a", "b"]).loc["word-rate", noise]
    folds = results.table("folds").pivot(index=["model", "subject"], columns="fold")["brain_score"]
    expected = estimate(folds.loc["word-rate"] - folds.loc[noise])
    assert (row.difference, row.low, row.high, row.p) == pytest.approx(expected[:4])
    assert results.compare("word-rate", noise) == pytest.approx(expected[:4])
    assert results.compare(noise, "word-rate").high == pytest.approx(-expected.low)
    assert row.p_corrected < 0.05

    seeds = [result.model for result in results if result.model.startswith("random")]
    of_mean = results.compare("word-rate", "random#1")
    without_spread = estimate(folds.loc["word-rate"] - folds.loc["random#1"])
    assert len(seeds) == 2
    assert of_mean.difference == pytest.approx(without_spread.value)
    assert of_mean.p > without_spread.p
    with pytest.raises(InputError, match="no model 'gpt5'"):
        results.compare("word-rate", "gpt5")

    tags = {run.info.run_name: run.data.tags for run in mlflow_runs(out)}
    assert "vs_best" in tags[noise]
    page = BeautifulSoup((out / "report.html").read_text(), "html.parser").get_text(" ")
    assert 0 < page.index("The best of 4 models is word-rate") < page.index("Methods", 2000)


def test_one_subject_has_intervals_and_tests_but_no_ceiling(tmp_path):
    study = write_study(tmp_path / "study", 1, 6, n_channels=1)
    results = api.score(study, ["word-rate", "random"], tmp_path, controls={"shifts": 0})
    found = results.compare("word-rate", "random")
    assert 0 < found.low < found.difference < found.high
    assert results.scores.share_of_ceiling.isna().all()
    assert results.ceiling_problem == (
        "One subject has no noise ceiling, unless a test story has repeats."
    )
