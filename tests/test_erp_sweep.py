"""ERP comparisons on real Ray and MLflow."""

from functools import partial

import numpy as np
import pandas
import pytest
import xarray
from bs4 import BeautifulSoup

from lmfmri import api
from lmfmri.erp import sampling
from lmfmri.erp.data import make_data
from lmfmri.erp.fit import write_fit
from lmfmri.erp.trials.selection import load_trials
from lmfmri.erp.trials.simulate import simulate_trials
from lmfmri.errors import IncompleteSweepError
from lmfmri.store import Store
from lmfmri.sweep import Corpus, Erp, Sweep
from lmfmri.tracking.database import local_uri, open_client

pytestmark = pytest.mark.usefixtures("shared_ray")


def slopes(out):
    return pandas.read_parquet(out / "erp_effects.parquet").set_index(["predictor", "component"])


@pytest.mark.slow
def test_the_real_averaged_data_gives_the_known_slopes(real_data, tmp_path):
    path = real_data / "frank2015/all_measures.csv"
    loo = api.erp(
        path, "tetragram", tmp_path, columns={"item": "item_id"}, covariates=[], subsets=[]
    )
    least_squares = {
        "ELAN": 0.13,
        "LAN": -0.15,
        "N400": -0.21,
        "EPNP": 0.03,
        "P600": 0.13,
        "PNP": 0.15,
    }
    assert slopes(tmp_path)["mean"]["tetragram"].to_dict() == pytest.approx(least_squares, abs=0.06)
    assert loo.predictor.tolist() == ["tetragram", "none"]
    assert loo.elpd_diff[1] < -2 * loo.dse[1] < 0 == loo.elpd_diff[0]


@pytest.mark.slow
def test_the_real_single_trials_give_a_positive_cloze_effect(real_data, tmp_path):
    path = real_data / "nieuwland2018/df_eeg_complete.csv"
    loo = api.erp(path, "cloze", tmp_path, models=["paper"], subsets=[])
    assert loo.converged.all()
    (effect,) = slopes(tmp_path).itertuples()
    assert effect.low > 0
    posterior = xarray.load_datatree(tmp_path / "traces/paper/cloze.nc").posterior
    assert posterior.participant_slope.shape == (4, 1000, 334)
    assert float(posterior.slope.mean()) == pytest.approx(effect.mean)
    assert not any(name.startswith(("component", "word_class", "item")) for name in posterior)


def test_a_sweep_without_a_study_resumes_from_the_store(books, tiny_bert, tmp_path):
    table = pandas.read_csv(simulate_trials(path := tmp_path / "trials.csv", 4, 20))
    table.rename(columns={"true_surprisal": "<b>true</b>"}).to_csv(path)
    erp = Erp(trials=path, predictors=["<b>true</b>"], models=["items"], subsets=[])
    corpus = Corpus(books=books, evaluation_bytes=4000)
    sweep = Sweep(erp=erp, corpus=corpus, models=["ngram:2", str(tiny_bert), "random"])
    api.run(sweep, out := tmp_path / "out")
    runs = {run.info.run_name: run for run in open_client(local_uri(out)).search_runs(["1"])}
    assert set(runs) == {"<b>true</b>", "ngram:2", "none", str(tiny_bert)}
    assert "elpd_loo" not in runs[str(tiny_bert)].data.metrics  # it has no surprisal
    assert {"perplexity", "elpd_loo", "effect_N400"} <= set(runs["ngram:2"].data.metrics)
    page = BeautifulSoup((out / "report.html").read_text(), "html.parser")
    assert "<b>true</b>" in page.text
    assert page.b is None

    fits = Store(out / "store").read_json("comparison.json")["fits"]["items"]
    stamps = {name: (out / "store" / key).stat().st_mtime_ns for name, key in fits.items()}
    before = pandas.read_parquet(out / "erp_loo.parquet")
    (out / "store" / fits["none"]).unlink()
    api.run(sweep, out)
    assert [
        n for n, key in fits.items() if (out / "store" / key).stat().st_mtime_ns != stamps[n]
    ] == ["none"]
    pandas.testing.assert_frame_equal(pandas.read_parquet(out / "erp_loo.parquet"), before)


def test_a_later_comparison_joins_the_first_or_keeps_it(tmp_path):
    table = pandas.read_csv(simulate_trials(path := tmp_path / "trials.csv", 3, 8))
    table.assign(letters=table.word.str.len()).drop(columns="P600").to_csv(path, index=False)
    first = api.erp(path, "true_surprisal", out := tmp_path / "out", subsets=[])
    both = api.erp(path, "letters", out, subsets=[]).set_index("predictor").elpd
    assert set(both.index) == {"true_surprisal", "letters", "none"}
    assert both[first.predictor].tolist() == first.elpd.tolist()
    other = api.erp(path, "letters", out, subsets=[], covariates=[])
    assert set(other.predictor) == {"letters", "none"}
    assert pandas.read_parquet(out / "earlier/1/erp_loo.parquet").elpd.tolist() == both.tolist()
    assert (out / "earlier/1/traces/items/true_surprisal.nc").is_file()


@pytest.mark.slow
def test_a_fit_that_has_not_converged_is_no_result(tmp_path, monkeypatch):
    path = simulate_trials(tmp_path / "trials.csv", 2, 2)
    trials = load_trials(Erp(trials=path, predictors=["true_surprisal"]))
    monkeypatch.setattr(sampling, "sample", partial(sampling.sample, draws=20))
    write_fit(Store(tmp_path / "store"), make_data(trials, "true_surprisal", "paper"))
    with pytest.raises(IncompleteSweepError, match=r"true_surprisal, in the paper .* not converge"):
        api.erp(path, "true_surprisal", tmp_path, models=["paper"])
    loo = pandas.read_parquet(tmp_path / "erp_loo.parquet").set_index("predictor")
    assert np.isnan(loo.elpd["true_surprisal"])
    assert loo.min_ess["true_surprisal"] < 400
    assert slopes(tmp_path).empty
    assert [file.name for file in tmp_path.glob("traces/*/*")] == ["none.nc"]
