"""Gains, nulls, layers, designs, revisions and exports, through real sweeps."""

import json
import shutil

import numpy as np
import pandas
import pytest
from builders import edit_study, make_tiny_model, write_study
from oracles import shared_choice
from scipy import signal, stats
from sklearn.linear_model import Ridge
from test_sweep import mlflow_runs, stamps, table

from lmfmri import api
from lmfmri.actors.features import read_layers
from lmfmri.data.study import load_study
from lmfmri.encoding import banded_ridge, hrf_matrix, nested_ridge
from lmfmri.encoding.bands import partition
from lmfmri.errors import InputError
from lmfmri.models.sources import load_model, resolve_model
from lmfmri.stats.paired import estimate
from lmfmri.store import Store
from lmfmri.sweep import Controls, Design, Revisions, Sweep, design_grid

pytestmark = pytest.mark.usefixtures("shared_ray")


def responses_of(study, subject):
    runs = [np.load(study.parent / f"s{subject}_run{run}.npy") for run in (1, 2, 3)]
    return [stats.zscore(signal.detrend(run, axis=0), ddof=1) for run in runs]


def layers_of(study, model, design):
    """Return each layer's design for each run."""
    loaded, runs = load_model(str(model)), load_study(study).runs
    by_run = [
        design.matrices(run, run.tr, read_layers(loaded, run, design.context)) for run in runs
    ]
    return list(zip(*by_run, strict=True))


def report_table(out, name):
    return pandas.read_parquet(out / f"tables/{name}.parquet")


def test_a_planted_feature_gains_until_it_is_declared_a_nuisance(tmp_path, rng):
    study = write_study(tmp_path / "study", n_subjects=4, n_scans=120)
    folder, times = study.parent, np.arange(0, 240, 0.5)
    for run in (1, 2, 3):
        power = rng.standard_normal(len(times))
        pandas.DataFrame({"time": times, "power": power}).to_parquet(folder / f"p{run}.parquet")
        np.save(folder / f"noise{run}.npy", rng.standard_normal((240, 20)))
        for file in folder.glob(f"s?_run{run}.npy"):
            bold = np.load(file)
            bold[:, 1:3] += stats.zscore(hrf_matrix(times, 2.0 * np.arange(120)) @ power)[:, None]
            np.save(file, bold)
    models = [f"features:{folder}/p{{run}}.parquet", f"features:{folder}/noise{{run}}.npy"]
    controls = Controls(shifts=39, subject_maps=True, partitions=[(models[0], "word-rate")])
    results = api.score(study, [*models, "word-rate"], tmp_path, controls=controls)
    scores = table(tmp_path)
    power, noise, rate = (scores[scores.model == name] for name in [*models, "word-rate"])
    assert power.gain.min() > 0.2
    assert set(power.p_gain) == set(rate.p_score) == {1 / 40}
    assert max(noise.gain.mean(), rate.gain.mean()) < 0.005
    assert min(noise.p_gain.min(), noise.p_score.min(), rate.p_gain.min()) > 0.05
    np.testing.assert_allclose(power.baseline_score, rate.baseline_score, atol=1e-6)

    (metrics,) = [r.data.metrics for r in mlflow_runs(tmp_path) if r.info.run_name == models[0]]
    interval = estimate(results[0].by_fold("gain"))[1:3]
    assert metrics["joint_score"] == pytest.approx((power.baseline_score + power.gain).mean())
    assert (metrics["gain_low"], metrics["gain_high"]) == pytest.approx(interval)

    api.report(tmp_path, level=0.01)
    found = report_table(tmp_path, "subject_maps").groupby("model").significant.median()
    assert [found[name] for name in [*models, "word-rate"]] == [2, 0, 1]
    np.testing.assert_allclose(
        report_table(tmp_path, "partitions").variance, [0.2, 0.18, 0], atol=0.03
    )

    edit_study(study, regressors={"sound power": "p{run}.parquet"})
    (declared,) = api.score(study, models[0], tmp_path)
    assert declared.mean("gain") < 0.01
    assert declared.mean("baseline_score") > power.baseline_score.mean() + 0.2
    assert "sound power" in (tmp_path / "report.html").read_text()


def test_layers_and_partitions_equal_direct_fits(study, tiny_gpt2, tmp_path):
    name, alphas = str(tiny_gpt2), [0.1, 10]
    controls = Controls(gain=False, shifts=0, layers=True, partitions=[(name, "random")])
    api.score(study, [name, "random"], tmp_path, alphas=alphas, controls=controls)
    layers, (random,) = (layers_of(study, model, Design()) for model in (name, "random"))
    y = [np.hstack(run) for run in zip(*(responses_of(study, n) for n in (1, 2, 3)), strict=True)]

    def chosen_by_subject(fits):
        inner, test = np.array([(fit.fold_inner, fit.fold_r) for fit in fits]).swapaxes(0, 1)
        pools = zip(np.dsplit(inner, 3), np.dsplit(test, 3), strict=True)
        return np.hstack([shared_choice(*pool, n_scans=120) for pool in pools]).mean(axis=0)

    fits = [nested_ridge(layer, y, alphas) for layer in layers]
    expected = [fit.r.mean() for fit in fits] + [chosen_by_subject(fits).mean()]
    np.testing.assert_allclose(report_table(tmp_path, "layers").brain_score, expected, atol=1e-4)
    assert table(tmp_path)[["gain", "baseline_score", "p_score"]].isna().all(axis=None)
    assert (tmp_path / "figures/layers.png").is_file()

    spaces = [[np.hstack(run) for run in zip(*layers, strict=True)], random]
    mixtures = banded_ridge(spaces, y, alphas).weights  # the first two are each model alone
    fits = [banded_ridge(spaces, y, alphas, [weights]) for weights in mixtures]
    parts = partition(fits[0].r, fits[1].r, chosen_by_subject(fits))
    found = report_table(tmp_path, "partitions").variance
    np.testing.assert_allclose(found, np.mean(list(parts.values()), axis=1), atol=1e-4)


def test_each_design_is_a_row_and_equals_a_direct_fit(study, tiny_gpt2, tmp_path):
    designs = design_grid(hrf=["glover", "fir"], trim=[0, 4])
    designs += [Design(pooling="last"), Design(context_tokens=8), Design(event="onset"), Design()]
    settings = {"designs": designs, "controls": {"shifts": 9}, "alpha_choice": "voxel"}
    sweep = Sweep(study=study, models=[str(tiny_gpt2)], **settings)
    results = api.run(sweep, tmp_path)
    assert len({result.brain_score for result in results}) == len(designs)
    for result in results:
        design = Design(**{k: v for k, v in result.params.items() if k in Design.model_fields})
        assert f"hrf={design.hrf} trim={design.trim}]" in result.model
        kept = slice(design.trim, 40 - design.trim)
        x = [np.hstack(run)[kept] for run in zip(*layers_of(study, tiny_gpt2, design), strict=True)]
        y = [run[kept] for run in responses_of(study, 1)]
        assert result.scores[0] == pytest.approx(nested_ridge(x, y, widen=True).r.mean(), abs=1e-4)
    with pytest.raises(InputError, match="Trimming 16 scans"):
        api.run(sweep.changed(designs=[Design(trim=16)]), tmp_path)


def test_revisions_are_a_training_curve_and_seeds_a_spread(study, tiny_gpt2, tmp_path, capsys):
    folder = tmp_path / "<b>history"
    make_tiny_model(folder / "step0", "gpt2", initializer_range=0.02)
    for step in (10, 200):
        shutil.copytree(tiny_gpt2, folder / f"step{step}")
    models = [Revisions(model=str(folder), steps=[200, 0, 10]), f"untrained:{folder}@step0"]
    sweep = Sweep(study=study, models=models, seeds=3, controls={"shifts": 0, "gain": False})
    results = {result.model: result for result in api.run(sweep, tmp_path)}
    printed = capsys.readouterr()
    assert f"identical weights: {folder}@step10, {folder}@step200." in printed.err
    assert len(stamps(tmp_path, "design")) == 2 + 3
    steps, scores = zip(*results.pop(str(folder)).curves["brain_score"], strict=True)
    assert steps == (0, 10, 200)
    assert scores[0] != scores[1] == scores[2]
    spread = np.std([result.brain_score for result in results.values()], ddof=1)
    assert report_table(tmp_path, "seeds").brain_score_sd.tolist() == [pytest.approx(spread)]
    assert f"(SD {spread:.4f})" in printed.out
    assert spread > 0
    assert "<b>" not in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="no subfolder for the revision step5"):
        api.score(study, f"{folder}@step5", tmp_path)


def test_bfloat16_is_close_has_its_own_key_and_is_chosen_for_large_models(
    study, tiny_gpt2, tmp_path
):
    store, run = Store(tmp_path / "store"), load_study(study).runs[0]
    sources = [resolve_model(store, str(tiny_gpt2), kind) for kind in ("auto", "bfloat16")]
    assert sources[0].key != sources[1].key
    full, half = (np.hstack(each.load().layers(run.story, Design().context)) for each in sources)
    assert 1e-4 < np.linalg.norm(full - half) / np.linalg.norm(full) < 0.03
    assert sources[1].load().loss(["a b"]).nats > 0
    large = shutil.copytree(tiny_gpt2, tmp_path / "large")
    config = json.loads((large / "config.json").read_text()) | {"n_embd": 4096, "n_layer": 32}
    (large / "config.json").write_text(json.dumps(config))
    assert resolve_model(store, f"untrained:{large}").precision == "bfloat16"


def test_an_export_equals_scikit_learn_and_predicts_a_new_story(study, tmp_path):
    new = write_study(tmp_path / "longer", n_runs=4).parent / "run4.csv"
    folder = api.export(study, "random", tmp_path, story=new, subjects=["2"])
    assert sorted(file.name for file in folder.iterdir()) == ["2.npz", "about.json"]
    found = np.load(folder / "2.npz")
    (runs,) = layers_of(study, "random", Design())
    x = np.vstack([run - run.mean(axis=0) for run in runs], dtype="f8")
    expected = Ridge(found["alpha"]).fit(x, np.vstack(responses_of(study, 2))).coef_.T
    np.testing.assert_allclose(found["weights"], expected, atol=1e-4 * np.abs(expected).max())
    heard = layers_of(new.with_name("study.yaml"), "random", Design())[0][3] @ expected
    assert np.diag(np.corrcoef(found["prediction"][:40].T, heard.T), 5).min() > 0.999
    with pytest.raises(InputError, match="no subject 9"):
        api.export(study, "random", tmp_path, subjects=["9"])
