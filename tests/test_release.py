"""What release 0.1 stored opens whole, and its keys stay as they were.

release_0.1.tar.xz holds simulated inputs, three scripts, and the folder `results` in which that
release ran `brains.py` and `erps.py`. One MLflow run was then renamed and given a note. For
`volumes.py` it holds only the keys and the scores. Never make the archive again.
"""

import re
import shutil
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

import pandas
import pytest
import xarray

from lmfmri import api
from lmfmri.store.keys import key_of_file
from lmfmri.sweep.script import load_sweep
from lmfmri.tracking.database import local_uri, open_client

pytestmark = pytest.mark.usefixtures("shared_ray")

RESULTS = Path("results")
# The gain and the null are made in another way now, so these kinds of entry have new keys.
RESCORED = ("shard/", "null/", "sample/", "summary/")


@pytest.fixture
def lab(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("release_0.1.tar.xz"), tmp_path)
    with chdir(tmp_path):
        yield tmp_path


def computed(out):
    """When each entry was written, leaving out those that only describe or check others."""
    files = (file for file in out.glob("store/*/**/*") if file.is_file())
    found = {file.relative_to(out / "store").as_posix(): file.stat().st_mtime_ns for file in files}
    records = ("files/", "result/", "window/", "lags/", "screened/", "sketch/")
    return {name: at for name, at in found.items() if not name.startswith(records)}


def tables():
    files = [*RESULTS.glob("*.parquet"), *RESULTS.glob("tables/*.parquet")]
    found = {f: pandas.read_parquet(f).drop(columns="checkpoint", errors="ignore") for f in files}
    # That release also paired a model under one design with a model under the other.
    rows = found[path := RESULTS / "tables/contrasts.parquet"]
    alike = (rows.contrast.str.count("hrf=fir") == 0) | (rows.contrast.str.count("hrf=spm") == 0)
    return found | {path: rows[alike].reset_index(drop=True)}


def as_in_that_release(script):
    """Load a sweep, with the raw positions and the alpha per voxel that were then the only ones."""
    sweep = load_sweep(Path(script))
    designs = [each.model_copy(update={"positions": "raw"}) for each in sweep.designs]
    return sweep.changed(designs=designs, alpha_choice="voxel")


def assert_scores_hold(found, expected, tolerance):
    columns = ["model", "subject", "brain_score", "noise_ceiling"]
    found, expected = (
        each[columns].sort_values(columns[:2], ignore_index=True) for each in (found, expected)
    )
    pandas.testing.assert_frame_equal(found, expected, rtol=0, atol=tolerance)


def assert_tables_hold(before):
    after = tables()
    assert len(before) > 10
    for file, table in before.items():
        pandas.testing.assert_frame_equal(after[file][table.columns], table, rtol=1e-6)


def listed_runs():
    client = open_client(local_uri(RESULTS))
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    return {(run.info.experiment_id, run.info.run_name): run for run in runs}


def test_its_folder_opens_whole(lab):
    before, runs = tables(), listed_runs()
    assert set(api.status(RESULTS).values()) == {"done"}
    for file in before:
        file.unlink()
    shutil.rmtree(RESULTS / "traces")
    api.report(RESULTS)
    assert_tables_hold(before)
    trace = xarray.load_datatree(RESULTS / "traces/items/true_surprisal.nc")
    assert float(trace.posterior.slope.mean()) == pytest.approx(-0.771, abs=0.001)
    assert len(runs) == 17
    assert {name: run.data.metrics for name, run in listed_runs().items()} == {
        name: run.data.metrics for name, run in runs.items()
    }


def test_its_sweep_trains_nothing_again_and_keeps_its_scores(lab):
    before, entries = pandas.read_parquet(RESULTS / "scores.parquet"), computed(RESULTS)
    api.run("brains.py", RESULTS)
    assert entries.items() <= computed(RESULTS).items()
    kinds = {name.partition("/")[0] for name in computed(RESULTS).keys() - entries}
    assert kinds == {"design", "loss", "shard", "sample", "null", "summary", "earlier"}
    earlier = pandas.read_parquet(RESULTS / "earlier/1/scores.parquet")
    pandas.testing.assert_series_equal(earlier.brain_score, before.brain_score)


def test_with_its_settings_its_features_and_brain_scores_are_the_same(lab):
    before, entries = pandas.read_parquet(RESULTS / "scores.parquet"), computed(RESULTS)
    assert api.clean(RESULTS, confirm=True, earlier=True, trained=True) == 0
    results = api.run(as_in_that_release("brains.py"), RESULTS)
    assert entries.items() <= computed(RESULTS).items()
    new = [name for name in computed(RESULTS).keys() - entries if not name.startswith(RESCORED)]
    keys = set(map(key_of_file, new))
    assert {r.model.split()[0] for r in results if keys.intersection(r.uses)} == {"published"}
    assert not [name for name in new if name.startswith(("checkpoint", "subject", "erp"))]
    assert_scores_hold(pandas.read_parquet(RESULTS / "scores.parquet"), before, 1e-5)
    assert listed_runs()["1", "favourite"].data.tags["mlflow.note.content"] == "Use this one."
    page = (RESULTS / "report.html").read_text()
    assert "“bert”, “gpt2” read at most 8 tokens. “published” read at most 16 tokens." in page
    assert re.search("“lstm” is a .* the set “full” from books and articles, for 1 epoch", page)
    assert f"torch 2.13.0+cpu and {version('torch')}," in page  # the latter read "published" again
    assert "pymc 5.28.5," in page


def test_its_trained_models_outlive_their_results_unless_they_are_given_up(lab):
    shutil.rmtree(RESULTS / "store/erp")
    (RESULTS / "store/comparison.json").unlink()
    checkpoints = set(RESULTS.glob("store/checkpoint/*"))
    api.score("study", "word-rate", RESULTS)
    assert len(pandas.read_parquet(RESULTS / "earlier/1/scores.parquet")) == 14 * 3
    assert api.clean(RESULTS, confirm=True, earlier=True) > 0
    assert set(RESULTS.glob("store/checkpoint/*")) == checkpoints
    api.clean(RESULTS, confirm=True, trained=True)
    assert not (RESULTS / "store/checkpoint").exists()


def test_its_checkpoints_load_and_score_as_they_did(lab):
    scores = pandas.read_parquet(RESULTS / "scores.parquet").dropna(subset="checkpoint")
    stored = scores[scores.model.str.contains("spm")].groupby("checkpoint").brain_score.mean()
    expected = {path[path.index("results/") :]: score for path, score in stored.items()}
    settings = {"controls": {"gain": False, "shifts": 0}, "designs": [{"positions": "raw"}]}
    results = api.score("study", list(expected), "again", alpha_choice="voxel", **settings)
    assert len(expected) == 5
    assert {r.model: r.brain_score for r in results} == pytest.approx(expected, abs=1e-4)


def test_a_study_of_volumes_has_its_keys_and_scores(lab):
    results = api.run(as_in_that_release("volumes.py"), "out")
    assert api.clean("out") == 0
    keys = {key for key in computed(Path("out")) if not re.match(r"\w+/[0-9a-f]{32}-", key)}
    pinned = set(Path("volume_keys.txt").read_text().split())
    (published,) = (result for result in results if "published" in result.model)
    keys, pinned = (
        {key for key in each if not key.startswith(RESCORED)} for each in (keys, pinned)
    )
    assert len(keys) == len(pinned)
    assert {key_of_file(name) for name in keys - pinned} <= set(published.uses)
    assert_scores_hold(
        *map(pandas.read_parquet, ["out/scores.parquet", "volume_scores.parquet"]), 1e-3
    )
