"""Sweeps on real Ray and MLflow, through the Python interface."""

import os
import shutil

import nibabel
import numpy as np
import pandas
import pyarrow.parquet
import pytest
from builders import edit_study, write_study
from nilearn.glm.first_level import compute_regressor
from oracles import brute_force_ridge
from safetensors.numpy import load_file, save_file
from scipy import signal, stats

from lmfmri import api
from lmfmri.actors.capacity import allowed_cpus
from lmfmri.data.stimulus.timings import read_timings
from lmfmri.data.study import load_study
from lmfmri.data.subject import SHARD_VOXELS
from lmfmri.errors import IncompleteSweepError, InputError
from lmfmri.models.baselines import RandomEmbeddings
from lmfmri.outputs import folder_name
from lmfmri.scoring.extraction import read_layers
from lmfmri.sweep import Corpus, Design, Resources, Sweep, Training, grid
from lmfmri.sweep.laptop import at_laptop_size
from lmfmri.tracking.database import local_uri, open_client

pytestmark = pytest.mark.usefixtures("shared_ray")


def table(out):
    return pyarrow.parquet.read_table(out / "scores.parquet").to_pandas()


def stamps(out, kind):
    return {f: f.stat().st_mtime_ns for f in (out / "store" / kind).rglob("*") if f.is_file()}


def mlflow_runs(out):
    client = open_client(local_uri(out))
    return client.search_runs([each.experiment_id for each in client.search_experiments()])


def test_scores_equal_a_pipeline_of_nilearn_scipy_and_sklearn(study, tmp_path):
    (result,) = api.score(study, "word-rate", tmp_path)
    designs, responses = [], []
    for run in (1, 2, 3):
        ends = read_timings(study.parent / f"run{run}.csv").offsets
        events, scans = (ends, np.ones_like(ends), np.ones_like(ends)), 2.0 * np.arange(40)
        designs.append(compute_regressor(events, "spm", scans, oversampling=10)[0])
        bold = np.load(study.parent / f"s2_run{run}.npy")
        responses.append(stats.zscore(signal.detrend(bold, axis=0), ddof=1))
    expected = brute_force_ridge(designs, responses, [10])[1].mean()
    row = table(tmp_path).set_index("subject").loc["2"]
    assert row.brain_score == pytest.approx(expected, abs=1e-6)
    assert (row.model, row.family, row.trained, row.simulated) == ("word-rate", "word-rate", 0, 1)
    assert result.brain_score == pytest.approx(table(tmp_path).brain_score.mean())


def test_a_run_cut_into_trimmed_blocks_equals_a_brute_force_fit(tmp_path):
    study = write_study(tmp_path / "study", n_subjects=1, n_runs=1, n_scans=180)
    settings = {"designs": [{"trim": 4}], "alphas": [1, 100], "controls": {"shifts": 0}}
    results = api.score(study, "random", tmp_path, **settings)
    (run,), design = load_study(study).runs, Design()
    (x,) = design.matrices(run, run.tr, read_layers(RandomEmbeddings(), run, design.context))
    y = stats.zscore(signal.detrend(np.load(study.parent / "s1_run1.npy"), axis=0), ddof=1)
    blocks = [slice(max(start, 4), start + 25) for start in range(0, 180, 30)]
    inner, test = brute_force_ridge([x[at] for at in blocks], [y[at] for at in blocks], [1, 100])
    expected = np.choose(inner.argmax(axis=0), test)
    np.testing.assert_allclose(results.table("folds").brain_score, expected.mean(axis=1), atol=1e-5)
    np.testing.assert_allclose(results.map("random", "1"), expected.mean(axis=0), atol=1e-5)


def test_running_again_computes_only_what_is_missing(study, tmp_path):
    edit_study(study, subjects=["1", "2"])
    api.score(study, "random", tmp_path)
    first, (run,) = stamps(tmp_path, "shard"), mlflow_runs(tmp_path)
    api.score(study, "word-rate", tmp_path)
    assert sorted(set(table(tmp_path).model)) == ["random", "word-rate"]
    assert run.info.run_id in [each.info.run_id for each in mlflow_runs(tmp_path)]

    edit_study(study, subjects=None)
    designs = stamps(tmp_path, "design")
    api.score(study, ["random", "word-rate"], tmp_path)
    shards, scores = stamps(tmp_path, "shard"), table(tmp_path)
    assert (len(first), len(shards)) == (2, 6)
    assert first.items() <= shards.items()
    assert stamps(tmp_path, "design") == designs

    lost = next(iter(first))
    lost.unlink()
    shutil.rmtree(tmp_path / "store/summary")
    api.score(study, ["random", "word-rate"], tmp_path)
    assert {name for name, _ in stamps(tmp_path, "shard").items() - shards.items()} == {lost}
    # The one shard has had both threads, which changes its rounding.
    pandas.testing.assert_frame_equal(table(tmp_path), scores, rtol=0, atol=1e-6)
    runs = mlflow_runs(tmp_path)
    names = ["random", "random (earlier)", "word-rate", "word-rate (earlier)"]
    assert sorted(run.info.run_name for run in runs) == names
    for run in runs:
        model, _, earlier = run.info.run_name.partition(" ")
        own = table(tmp_path / "earlier/1" if earlier else tmp_path)
        expected = own[own.model == model].brain_score.mean()
        assert run.data.metrics["brain_score"] == pytest.approx(expected)
        assert (run.info.status, run.data.tags["data"]) == ("FINISHED", "simulated")


def test_a_changed_input_is_not_served_from_the_store(study, tmp_path, rng, capsys):
    api.score(study, ["word-rate", "random"], tmp_path)
    before = table(tmp_path).query("model == 'word-rate'").brain_score.to_numpy()
    np.save(study.parent / "s2_run1.npy", rng.standard_normal((40, 5)))
    api.score(study, "word-rate", tmp_path)
    assert (table(tmp_path).brain_score.to_numpy() != before).tolist() == [False, True, False]
    assert "They are now in earlier/1" in capsys.readouterr().err
    assert set(table(tmp_path / "earlier/1").model) == {"word-rate", "random"}


def test_the_number_of_actors_changes_nothing_and_maps_put_voxels_back(tmp_path):
    shape = (17, 18, 19)
    assert np.prod(shape) > SHARD_VOXELS
    study = write_study(tmp_path / "study", n_subjects=2, n_channels=np.prod(shape))
    for file in study.parent.glob("*.npy"):
        volumes = np.roll(np.load(file).T.reshape(*shape, -1), (3, 5, 18), axis=(0, 1, 2))
        volumes[1, 2, 3], volumes[2, 2, 2] = 7, np.nan if "s1" in file.name else volumes[2, 2, 2]
        nibabel.Nifti1Image(volumes, np.diag([2.0, 3, 4, 1])).to_filename(file.with_suffix(".nii"))
    nibabel.Nifti1Image(np.ones(shape), np.diag([2.0, 3, 4, 1])).to_filename(study.parent / "m.nii")
    edit_study(study, bold="s{subject}_run{run}.nii", mask="m.nii")
    maps = []
    for n in (1, 2):
        api.score(study, "word-rate", tmp_path / str(n), resources=Resources(actors=n))
        maps.append(nibabel.load(tmp_path / str(n) / "maps/word-rate/mean_r.nii.gz"))
    assert table(tmp_path / "1").equals(table(tmp_path / "2"))
    assert table(tmp_path / "1").n_left_out.tolist() == [2, 1]
    r = maps[0].get_fdata()
    np.testing.assert_array_equal(r, maps[1].get_fdata())
    assert np.unravel_index(np.nanargmax(r), shape) == (3, 5, 18)
    assert np.argwhere(np.isnan(r)).tolist() == [[1, 2, 3]]
    assert maps[0].affine[1, 1] == 3
    assert b"SIMULATED" in maps[0].header["descrip"].item()


def test_one_bad_model_does_not_stop_the_rest(study, tiny_gpt2, tmp_path):
    broken = shutil.copytree(tiny_gpt2, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(IncompleteSweepError, match=r"1 of the sweep's parts failed:\n.*broken"):
        api.score(study, [broken, tiny_gpt2], tmp_path)
    scores = table(tmp_path)
    assert set(scores.model) == {str(tiny_gpt2)}
    assert (scores.perplexity > 1).all()


def test_one_bad_subject_does_not_stop_the_rest(tmp_path):
    study = write_study(tmp_path / "study", n_channels=1000)
    for file in study.parent.glob("*.npy"):
        volumes = np.load(file).T.reshape(10, 10, 10, -1)
        nibabel.Nifti1Image(volumes, np.eye(4)).to_filename(file.with_suffix(".nii.gz"))
    edit_study(study, bold="s{subject}_run{run}.nii.gz")
    os.truncate(study.parent / "s2_run3.nii.gz", 9000)
    with pytest.raises(IncompleteSweepError, match=r"subject 2: .*s2_run3.nii.gz"):
        api.score(study, "word-rate", tmp_path)
    assert table(tmp_path).subject.tolist() == ["1", "3"]
    assert api.status(tmp_path) == {
        "subject 1": "done", "subject 2": "failed", "subject 3": "done", "word-rate": "done"
    }  # fmt: skip


def test_changed_weights_and_settings_are_not_served_from_the_store(study, tiny_gpt2, tmp_path):
    model = shutil.copytree(tiny_gpt2, tmp_path / "model")
    scores = [api.score(study, model, tmp_path)[0].brain_score]
    weights = load_file(model / "model.safetensors")
    save_file({name: -values for name, values in weights.items()}, model / "model.safetensors")
    for settings in ({}, {"alphas": [0.01]}):
        scores.append(api.score(study, model, tmp_path, **settings)[0].brain_score)
    assert len(set(scores)) == 3


def test_a_pile_up_at_the_end_of_the_grid_is_reported(study, tmp_path, capsys):
    api.score(study, "random", tmp_path, alphas=[1e3, 1e4], criterion="r2")
    assert "chose the smallest alpha (1000) for random" in capsys.readouterr().err
    assert (table(tmp_path).share_lowest_alpha + table(tmp_path).share_highest_alpha == 1).all()


def test_an_unfinished_mlflow_run_is_made_whole(study, tmp_path):
    api.score(study, "word-rate", tmp_path)
    (run,) = mlflow_runs(tmp_path)
    open_client(local_uri(tmp_path)).update_run(run.info.run_id, status="RUNNING")
    api.score(study, "word-rate", tmp_path)
    assert [run.info.status for run in mlflow_runs(tmp_path)] == ["FINISHED"]


def test_map_folders_stay_inside_the_output_and_apart(tmp_path):
    paths = {
        tmp_path / "maps" / folder_name(name)
        for name in ["../../a", "..", "a/b", "a_b", "a:b", "/a/b"]
    }
    assert len(paths) == 6
    assert {path.resolve().parent for path in paths} == {tmp_path.resolve() / "maps"}


def test_cpus_follow_the_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert allowed_cpus() == 1
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "100000")
    assert allowed_cpus() <= os.cpu_count()


def test_a_trial_that_can_never_fit_is_refused(study, tmp_path):
    sweep = Sweep(study=study, models=["random"], resources=Resources(cpus=2, trial_cpus=3))
    with pytest.raises(InputError, match="asks for 3 CPUs, but there are 2"):
        api.run(sweep, tmp_path)


def test_the_laptop_size_keeps_the_axes_that_are_swept():
    models = [*grid(family="gpt2", width=[64, 512], epochs=[3]), Training(family="lstm", width=900)]
    models += [Training(family="bert", name=str(n), batch_size=48, accumulation=n) for n in (1, 3)]
    small = at_laptop_size(Sweep(study="s", corpus=Corpus(books="b"), models=models)).trainings
    assert [(t.width, t.epochs, t.batch_size, t.accumulation) for t in small] == [
        (64, 3, 32, 1), (512, 3, 32, 1), (128, 2, 32, 1), (128, 3, 48, 1), (128, 3, 48, 3)
    ]  # fmt: skip
    assert {training.vocabulary for training in small} == {8000}


def test_grids_are_named_by_their_axes():
    trainings = grid(family=["glove", "gpt2"], layers=[1, 4], corpus=["small"], width=96)
    assert [t.name for t in trainings] == [
        "glove-small",
        "gpt2-layers1-small",
        "gpt2-layers4-small",
    ]
    assert [(t.epochs, t.width, t.heads) for t in trainings[:2]] == [(23, 96, 1), (5, 96, 1)]
    assert Training(family="bert").heads == 12


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: grid(family="gpt2", layer=[1]), "unknown key 'layer'; did you mean 'layers'"),
        (lambda: grid(family="gpt3"), "family must be one of"),
        (lambda: grid(family="gpt2", layers=[0]), "layers: .* greater than or equal to 1"),
        (lambda: grid(family="gpt2", seed=[]), "seed is an empty list"),
        (lambda: Sweep(study="s", models=["random", "random"]), "2 models are named 'random'"),
        (lambda: Sweep(study="s", models=grid(family="gpt2")), "needs a corpus"),
        (lambda: Sweep(study="s", models=["random"], alphas=[0, 1]), "alphas #1"),
        (lambda: Corpus(), "give books"),
    ],
)
def test_mistakes_in_a_script_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_study_with_only_an_ngram_model_is_scored(study, books, tmp_path):
    sweep = Sweep(study=study, corpus=Corpus(books=books), models=["ngram:2"])
    (result,) = api.run(sweep, tmp_path / "out")
    assert result.model == "ngram:2"
    assert result.brain_score > 0.05  # summed surprisal follows the planted word rate
