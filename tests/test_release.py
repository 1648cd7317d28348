"""What release 0.1 stored opens whole, and its keys stay as they were.

release_0.1.tar.xz holds simulated inputs, three scripts, and the folder `results` in which that
release ran `brains.py` and `erps.py`. One MLflow run was then renamed and given a note. For
`volumes.py` it holds only the keys and the scores. Never make the archive again.
"""

import re
import shutil
from contextlib import chdir
from pathlib import Path

import pandas
import pytest
import xarray

from lmfmri import api
from lmfmri.report.tracking import local_uri, open_client

pytestmark = pytest.mark.usefixtures("shared_ray")

RESULTS = Path("results")


@pytest.fixture
def lab(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("release_0.1.tar.xz"), tmp_path)
    with chdir(tmp_path):
        yield tmp_path


def computed(out):
    """When each entry was written, leaving out the records that only describe entries."""
    files = (file for file in out.glob("store/*/**/*") if file.is_file())
    found = {file.relative_to(out / "store").as_posix(): file.stat().st_mtime_ns for file in files}
    return {name: at for name, at in found.items() if not name.startswith(("files/", "result/"))}


def tables():
    files = [*RESULTS.glob("*.parquet"), *RESULTS.glob("tables/*.parquet")]
    return {f: pandas.read_parquet(f).drop(columns="checkpoint", errors="ignore") for f in files}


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


def test_its_sweeps_compute_nothing_again(lab):
    before, entries = tables(), computed(RESULTS)
    api.run("brains.py", RESULTS)
    api.run("erps.py", RESULTS)
    assert computed(RESULTS) == entries
    assert_tables_hold(before)


def test_its_checkpoints_load_and_score_as_they_did(lab):
    scores = pandas.read_parquet(RESULTS / "scores.parquet").dropna(subset="checkpoint")
    stored = scores[scores.model.str.contains("spm")].groupby("checkpoint").brain_score.mean()
    expected = {path[path.index("results/") :]: score for path, score in stored.items()}
    results = api.score("study", list(expected), "again", controls={"gain": False, "shifts": 0})
    assert len(expected) == 5
    assert {r.model: r.brain_score for r in results} == pytest.approx(expected, abs=1e-4)


def test_a_study_of_volumes_has_its_keys_and_scores(lab):
    api.run("volumes.py", "out")
    keys = [key for key in computed(Path("out")) if not re.match(r"\w+/[0-9a-f]{32}-", key)]
    assert sorted(keys) == sorted(Path("volume_keys.txt").read_text().split())
    found, expected = map(pandas.read_parquet, ["out/scores.parquet", "volume_scores.parquet"])
    columns = ["model", "subject", "brain_score", "gain", "noise_ceiling"]
    pandas.testing.assert_frame_equal(found[columns], expected[columns], rtol=0, atol=1e-3)
