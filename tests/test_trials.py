"""Training sweeps on real Ray Tune."""

import re
import runpy
from pathlib import Path

import pyarrow.parquet
import pytest

from lmfmri import api
from lmfmri.erp.trials.simulate import simulate_trials
from lmfmri.errors import IncompleteSweepError
from lmfmri.sweep import Corpus, Resources, Sweep, Training, grid

pytestmark = pytest.mark.usefixtures("shared_ray")

TINY = {"width": 16, "vocabulary": 900, "context": 16, "batch_size": 32, "epochs": 2, "layers": 1}
SCRIPTS = sorted((Path(__file__).parents[1] / "sweeps").glob("*.py"))


def make_sweep(study, books, models, **settings):
    corpus = Corpus(books=books, evaluation_bytes=4000)
    return Sweep(study=study, corpus=corpus, models=models, **{"untrained": False} | settings)


def test_a_diverged_trial_is_reported_and_the_others_go_on(study, books, tmp_path, capsys):
    sweep = make_sweep(study, books, grid(family="lstm", learning_rate=[1e6, 10], **TINY))
    with pytest.raises(IncompleteSweepError, match=r"learning_rate1000000.0: It diverged at step"):
        api.run(sweep, tmp_path)
    scores = pyarrow.parquet.read_table(tmp_path / "scores.parquet").to_pandas()
    assert set(scores.model) == {"lstm-learning_rate10"}

    capsys.readouterr()
    api.run(sweep.changed(models=[*sweep.models, "random"]), tmp_path, dry_run=True)
    states = re.findall(r"diverged|stored|to score|(?<!memory )to train", capsys.readouterr().out)
    assert states == ["diverged", "stored", "to score"]

    (again,) = api.score(study, scores.checkpoint[0], tmp_path / "elsewhere")
    assert again.brain_score == pytest.approx(scores.brain_score.mean(), abs=1e-6)


def test_scoring_begins_while_a_long_trial_still_trains(study, books, tmp_path):
    models = [Training(family="lstm", name=str(n), **TINY | {"epochs": n}) for n in (1, 40)]
    results = api.run(make_sweep(study, books, models), tmp_path)
    (long,) = (tmp_path / "store" / result.checkpoint for result in results if result.model == "40")
    assert (
        min(file.stat().st_mtime for file in tmp_path.glob("store/shard/*/*"))
        < long.stat().st_mtime
    )


def test_early_stopping_ends_poor_trials_only_on_request(study, books, tmp_path):
    models = [*grid(family="lstm", learning_rate=[10, 1e-3], **TINY), *grid(family="glove", **TINY)]
    one_at_a_time = Resources(trial_cpus=2)
    sweep = make_sweep(study, books, models, early_stopping=True, resources=one_at_a_time)
    early = {result.model: result for result in api.run(sweep, tmp_path)}
    stopped = [name for name, result in early.items() if result.params["stopped_early"]]
    assert stopped == ["lstm-learning_rate0.001"]
    assert 0 < early[stopped[0]].step < early["lstm-learning_rate10"].step / 3
    later = {r.model: r for r in api.run(sweep.changed(early_stopping=False), tmp_path)}
    assert later[stopped[0]].step == early["lstm-learning_rate10"].step


@pytest.mark.parametrize("laptop", [False, True])
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_shipped_sweeps_plan(script, laptop, study, books, tmp_path, capsys):
    sweep = runpy.run_path(str(script))["sweep"]
    if script.stem not in (
        "lebel",
        "sentences",
        "word_locked",
        "sizes",
    ):  # which are not the paper's
        assert sweep.erp or (sweep.designs[0].context_sentences, len(sweep.alphas)) == (20, 10)
    local = [model for model in sweep.models if not isinstance(model, str) or "/" not in model]
    local = local[:2] if script.stem == "sizes" else local  # the larger ones are slow to time
    inputs = {"study": study, "books": books, "wikipedia": books}
    inputs["trials"] = sweep.erp and simulate_trials(tmp_path / "trials.csv", 2, 4)
    sweep = sweep.changed(models=local)
    api.run(sweep, tmp_path, dry_run=True, laptop=laptop, **inputs)
    printed = capsys.readouterr().out
    millions = [float(n) for n in re.findall(r"to train +([\d.]+) M", printed)]
    assert len(millions) == len(sweep.trainings)
    if script.stem == "sizes":
        assert millions == sorted(set(millions))
    else:
        assert all(n < 3 if laptop else n > 40 for n in millions)
    assert ("GPU-hours" in printed) == bool(millions)
    assert "Disk when finished" in printed
    assert not (tmp_path / "store/documents").exists()
