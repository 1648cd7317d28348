"""What a later run does to a folder's results, and `clean`. On real Ray, MLflow and files."""

import json
import shutil
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas
import pytest
from bs4 import BeautifulSoup
from builders import make_tiny_model, write_study
from typer.testing import CliRunner

from lmfmri import api, cli
from lmfmri.errors import InputError
from lmfmri.store import Store, software
from lmfmri.store.lease import hold
from lmfmri.sweep import Design, Sweep, driver
from lmfmri.tracking.database import local_uri, open_client, open_database

pytestmark = pytest.mark.usefixtures("shared_ray")

BY_SEEDS = ["low", "high", "p", "gain_low", "gain_high", "gain_p"]
PLAIN = {"gain": False, "shifts": 0}
NOTE = {"mlflow.note.content": "Use this one.", "keep": "yes"}


def command(*arguments, answer=None):
    done = CliRunner().invoke(cli.app, list(map(str, arguments)), answer, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def table(folder, name="scores"):
    return pandas.read_parquet(folder / f"{name}.parquet")


def text(folder):
    return BeautifulSoup((folder / "report.html").read_text(), "html.parser").text


def runs(out):
    found = open_client(local_uri(out)).search_runs(["1"])
    assert len({run.info.run_name for run in found}) == len(found)
    return {run.info.run_name: run for run in found}


def files(folder):
    found = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in found}


def entries(out):
    return {name for name in files(out / "store") if "/" in name}


@pytest.fixture(scope="module")
def first(shared_ray, tmp_path_factory):
    """Three models, two partitions and two contrasts, with a note on one renamed run."""
    folder = tmp_path_factory.mktemp("first")
    study, out = write_study(folder / "study"), folder / "out"
    pairs = [("word-rate", "random"), ("word-rate", "random#1")]
    options = [word for pair in pairs for word in ("--partition", *pair)]
    command("score", study, "--model=word-rate", "--no-gain", "--shifts=0", "--out", out, *options)
    command("report", out, *(word for pair in pairs for word in ("--contrast", *pair)))
    client, run = open_database(out), runs(out)["word-rate"].info.run_id
    client.update_run(run, name="favourite")
    for name, value in NOTE.items():
        client.set_tag(run, name, value)
    return study, out


@pytest.fixture
def copy(first, tmp_path):
    """A copy of that folder. No test may change the original."""
    before = files(first[1])
    yield first[0], shutil.copytree(first[1], tmp_path / "a colleague's copy")
    assert files(first[1]) == before


def test_a_later_run_adds_to_the_scores_contrasts_partitions_and_notes(copy):
    study, out = copy
    before = {name: table(out, f"tables/{name}") for name in ("contrasts", "partitions")}
    assert [len(each) for each in before.values()] == [2, 6]
    api.score(study, ["word-rate", "random#2"], out, controls={"shifts": 0})
    api.score(study, "word-rate", out, controls={"shifts": 9})  # only a null is left to compute
    results = {r.model: r for r in api.score(study, "word-rate", out, controls=PLAIN)}
    assert set(results) == {"word-rate", "random", "random#1", "random#2"}
    assert np.isfinite(
        [results["word-rate"].mean("gain"), results["word-rate"].p_values["p_score"]]
    ).all()
    for name, expected in before.items():
        # A third seed changes the seeds' spread, which the contrasts' intervals allow for.
        same = expected.columns.difference(BY_SEEDS if name == "contrasts" else [])
        pandas.testing.assert_frame_equal(table(out, f"tables/{name}")[same], expected[same])
    assert not {"earlier", "kept"} & {path.name for path in out.iterdir()}
    listed = runs(out)
    assert set(listed) == {"favourite", "random", "random#1", "random#2"}
    assert NOTE.items() <= listed["favourite"].data.tags.items()
    assert "p_gain" in listed["favourite"].data.metrics


def test_another_study_gets_its_own_results_and_the_first_can_be_taken_up_again(copy, tmp_path):
    study, out = copy
    names = ["scores", "tables/contrasts", "tables/partitions"]
    before, score = (
        [table(out, n) for n in names],
        runs(out)["favourite"].data.metrics["brain_score"],
    )
    (other,) = api.score(write_study(tmp_path / "s", 2), "word-rate", out, controls=PLAIN)
    assert len(table(out)) == 2
    assert "earlier/1/report.html" in text(out)
    for name, expected in zip(names, before, strict=True):
        pandas.testing.assert_frame_equal(table(out / "earlier/1", name), expected)
    listed = runs(out)
    assert set(listed) == {"favourite", "random (earlier/1)", "random#1 (earlier/1)", "word-rate"}
    assert listed["favourite"].data.metrics["brain_score"] == score != other.brain_score
    assert "keep" not in listed["word-rate"].data.tags

    api.score(study, "random", out, controls=PLAIN)
    for name, expected in zip(names, before, strict=True):
        pandas.testing.assert_frame_equal(table(out, name), expected)
    assert [path.name for path in (out / "earlier").iterdir()] == ["2"]
    assert table(out / "earlier/2").brain_score.mean() == pytest.approx(other.brain_score)
    assert set(runs(out)) == {"favourite", "random", "random#1", "word-rate (earlier/2)"}


def test_other_weights_under_one_name_keep_the_first_scores(study, tmp_path):
    out, model = tmp_path / "out", make_tiny_model(tmp_path / "model", "gpt2", positions=32)
    (before,) = api.score(study, model, out, controls=PLAIN)
    assert f"“{model}” read at most 32 tokens." in text(out)
    assert "with 2 layers of width 16" in text(out)
    make_tiny_model(model, "gpt2", positions=600)
    (after,) = api.score(study, model, out, controls=PLAIN)
    assert "read at most 512 tokens." in text(out)
    assert table(out / "earlier/1").brain_score.tolist() == before.scores != after.scores


def test_a_copy_shows_its_own_artifacts(copy):
    _, out = copy
    client = open_database(out)
    for run in client.search_runs(["1"]):
        assert Path(unquote(run.info.artifact_uri.removeprefix("file://"))).is_relative_to(out)
        assert "brain_scores.png" in [file.path for file in client.list_artifacts(run.info.run_id)]


def test_a_database_of_an_older_mlflow_is_upgraded(copy):
    from alembic import command as alembic
    from mlflow.store.db.utils import _get_alembic_config

    _, out = copy
    alembic.downgrade(_get_alembic_config(f"sqlite:///{out}/mlflow.db"), "-1")
    older = (out / "mlflow.db").stat().st_ino
    assert "favourite" in [run.info.run_name for run in open_database(out).search_runs(["1"])]
    assert (out / "mlflow.db").stat().st_ino != older, "in a draft, and not in place"


def test_the_methods_give_only_the_steps_and_versions_used(copy, monkeypatch):
    study, out = copy
    used, installed = software.version("scipy"), software.version
    for untrue in ("embedding", "read at most", "nuisance", "P-values", "transformers", "nilearn"):
        assert untrue not in text(out).partition("We analysed")[2]
    monkeypatch.setattr(software, "version", lambda n: "99.0" if n == "scipy" else installed(n))
    api.score(study, "word-rate", out, controls=PLAIN)
    assert f"scipy {used}," in text(out)
    api.score(study, "random#2", out, controls=PLAIN)
    assert f"scipy {used} and 99.0," in text(out)


def test_exports_add_up_and_never_mix(copy):
    study, out = copy
    command("export", study, "--model=word-rate", "--model=random", "--subject=1", "--out", out)
    folder = api.export(study, "word-rate", out, subjects=["2"])
    before = files(folder)
    assert set(before) == {"1.npz", "2.npz", "about.json"}
    assert (out / "export/random/1.npz").is_file()
    api.export(study, "word-rate", out, subjects=["1"], designs=[Design(hrf="fir")])
    assert set(files(folder)) == {"1.npz", "about.json"}
    assert json.loads(files(folder)["about.json"])["design"]["hrf"] == "fir"
    assert len(np.load(folder / "1.npz")["weights"]) == 4
    assert files(out / "earlier/export-word-rate-1") == before


def test_clean_frees_only_what_no_result_uses_and_only_when_confirmed(copy, tmp_path):
    study, out = copy
    assert api.clean(out, confirm=True) == 0
    needed = entries(out)
    api.score(write_study(tmp_path / "s", 2, 4), "random", out, controls={"shifts": 3})
    assert api.clean(out, confirm=True) == 0
    api.score(study, "word-rate", out, controls=PLAIN)
    (out / "store/design/my notes").write_text("mine")
    before = files(out)
    for answer in ("n\n", ""):
        assert "prepared BOLD" in command("clean", out, "--earlier", answer=answer)
    assert files(out) == before
    with hold(Store(out / "store")), pytest.raises(InputError, match="in use"):
        api.clean(out, confirm=True)

    command("clean", out, "--earlier", answer="y\n")
    assert entries(out) == needed | {"design/my notes"}
    assert not (out / "earlier").exists()
    assert len(table(out)) == 9


def test_clean_keeps_what_an_unfinished_sweep_will_resume_from(copy, monkeypatch):
    study, out = copy
    before = entries(out)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(driver.Recorder, "analysis", interrupt)
        with pytest.raises(KeyboardInterrupt):
            api.run(Sweep(study=study, models=["random#5"], controls=PLAIN), out)
    assert entries(out) > before
    assert api.clean(out, confirm=True) == 0
    api.score(study, "word-rate", out, controls=PLAIN)
    assert api.clean(out, confirm=True) > 0
    assert entries(out) == before
