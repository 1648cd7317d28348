"""`Results`, and models that are Python objects, as a user in a notebook has them."""

import subprocess
import sys
import threading

import nibabel
import numpy as np
import pandas
import pytest
import transformers
from builders import write_study
from test_study import as_images

from lmfmri import api
from lmfmri.errors import IncompleteSweepError, InputError
from lmfmri.models import FromFunction, FromModule
from lmfmri.models.names import ModelId
from lmfmri.results import Results

pytestmark = pytest.mark.usefixtures("shared_ray")

PLAIN = {"controls": {"gain": False, "shifts": 0}}


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("untrained:a/b@c#3 [hrf=fir trim=2]", ("a/b@c", True, 3, "hrf=fir trim=2")),
        ("random#0", ("random", False, 0, "")),
        ("models/run#2 [final]", ("models/run#2 [final]", False, None, "")),
        ("untrained:b#007", ("b#007", True, None, "")),
    ],
)
def test_a_name_is_taken_apart_and_put_back(name, parts):
    assert ModelId.parse_row(name) == ModelId(*parts)
    assert str(ModelId(*parts)) == name


def test_tables_and_maps_are_those_of_the_files(tmp_path):
    study, out = as_images(write_study(tmp_path / "study", n_channels=24)), tmp_path / "out"
    rate = FromFunction("=rate", lambda words: np.ones(len(words)), version="1")
    returned = api.score(study, [rate, "word-rate", "random"], out, controls={"shifts": 0})
    results = Results.open(out)
    assert [r.model for r in results] == [r.model for r in returned]
    assert results[-1] is results["random"]
    assert results["=rate"].scores == results["word-rate"].scores
    pandas.testing.assert_frame_equal(results.scores, pandas.read_parquet(out / "scores.parquet"))
    for file in out.glob("tables/*.parquet"):
        pandas.testing.assert_frame_equal(results.table(file.stem), pandas.read_parquet(file))
    assert "'=rate" in set(pandas.read_csv(out / "tables/models.csv").model)

    by_subject = results.scores.set_index(["model", "subject"])[
        ["brain_score", "gain"]
    ].sort_index()
    folds = results.table("folds")
    assert len(folds) == 3 * 3 * 3
    pandas.testing.assert_frame_equal(
        folds.groupby(["model", "subject"])[["brain_score", "gain"]].mean(), by_subject
    )
    own = results.map("word-rate", subject="2")
    assert np.nanmean(own.get_fdata()) == pytest.approx(
        by_subject.brain_score["word-rate", "2"], abs=1e-6
    )
    assert np.nanargmax(own.get_fdata()) == 0
    mean = nibabel.load(out / "maps/word-rate/mean_r.nii.gz").get_fdata()
    np.testing.assert_array_equal(results.map("word-rate").get_fdata(), mean)
    for ask, message in [
        (lambda: results.table("fold"), "try models, folds"),
        (lambda: results.map("gpt5"), "the models are =rate, random"),
        (lambda: results.map("random", "02"), "they are '1', '2'"),
        (lambda: Results.open(study.parent), "holds no results"),
    ]:
        with pytest.raises(InputError, match=message):
            ask()


def test_a_function_runs_once_for_each_version_and_need_not_be_picklable(study, tmp_path):
    calls, lock = [], threading.Lock()

    def lengths(words):
        with lock:
            calls.append(len(words))
        return [[len(word), 1] for word in words]

    for version, n_calls in [("1", 3), ("1", 3), ("2", 6)]:
        api.score(study, FromFunction("mine", lengths, version=version), tmp_path, **PLAIN)
        assert calls == [80] * n_calls
    edited = FromFunction("mine", lambda words: np.ones((3, 3)), version="2")
    with pytest.raises(IncompleteSweepError, match=r"mine: .* shape \(3, 3\) for 80 words"):
        api.score(study, edited, tmp_path, **PLAIN)


def test_a_network_in_memory_scores_as_its_folder_and_is_left_as_it_was(study, tiny_gpt2, tmp_path):
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_gpt2).train()
    mine = FromModule("mine", network, transformers.AutoTokenizer.from_pretrained(tiny_gpt2))
    results = api.score(study, [mine, tiny_gpt2], tmp_path, **PLAIN)
    before, folder = results["mine"], results[str(tiny_gpt2)]
    assert before.scores == pytest.approx(folder.scores, abs=1e-4)
    assert before.metrics["perplexity"] == pytest.approx(folder.metrics["perplexity"], rel=1e-4)
    assert network.training
    network.transformer.h[0].mlp.register_forward_hook(lambda module, inputs, output: 0 * output)
    assert api.score(study, mine, tmp_path, **PLAIN)["mine"].scores != before.scores


def test_main_returns_the_results_where_there_is_no_script(study, tmp_path):
    code = (
        "from lmfmri.sweep import Sweep\n"
        f"results = Sweep(study={str(study)!r}, models=['word-rate'], **{PLAIN}).main()\n"
        "print('still here', len(results.scores))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.endswith("still here 3\n")
