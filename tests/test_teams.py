"""One trial on several workers, on real Ray Train."""

import subprocess

import numpy as np
import ordeal
import pytest
import watched
from builders import COMMAND
from ray import tune
from safetensors.numpy import load_file
from test_training import make_job
from test_trials import TINY, make_sweep

from lmfmri import api
from lmfmri.actors.allocation import Allocation, allocate, count_at_once
from lmfmri.actors.capacity import Capacity, Node
from lmfmri.errors import IncompleteSweepError, InputError
from lmfmri.results import Results
from lmfmri.store import Store
from lmfmri.sweep import Resources, Training, search

SCRIPT = """
from lmfmri.sweep import Corpus, Resources, Sweep, Training

size = dict(width=16, vocabulary=900, context=16, batch_size=31, layers=1, precision="float32")
sweep = Sweep(
    study="study/study.yaml",
    corpus=Corpus(books="{books}", evaluation_bytes=4000),
    models=[Training(family="lstm", epochs=2, learning_rate=2, **size)],
    checkpoints=4,
    resources=Resources(trial_workers={workers}),
)
"""


@pytest.mark.parametrize("family", ["lstm", "gpt2", "bert", "fast gpt2", "fast bert", "hub"])
def test_a_step_in_parts_is_the_whole_step_with_its_dropout_and_masks(
    books, tmp_path, tiny_bert, family
):
    store, settings = Store(tmp_path), {"config": tiny_bert} if family == "hub" else {}
    job = make_job(store, books, family, dropout=0.3, accumulation=2, **settings)
    losses = []
    for n_rows in (16, 5):
        learner = job.settings.kind.learner(job.settings, job.tokens, store, "cpu", 1)
        learner.recipe.rows_at_once = n_rows
        losses.append([float(learner.advance(step)) for step in range(4)])
    assert losses[1] == pytest.approx(losses[0], rel=2e-5)


def test_two_workers_of_which_one_and_then_both_are_killed_end_where_one_does(
    study, books, tmp_path
):
    def start(out, workers, before=()):
        (tmp_path / "team.py").write_text(SCRIPT.format(books=books, workers=workers))
        command = [*before, *COMMAND, "run", "team.py", "--out", out]
        return ordeal.psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)

    driver = start("two", 2, [*watched.isolated(), *watched.watching(tmp_path / "trace")])
    ordeal.wait_for(lambda: any(tmp_path.glob("two/store/training/*/state")))
    team = ordeal.workers(driver, "ray::RayTrainWorker")
    assert len(team) == 2
    team[0].kill()
    saved = {file: file.stat().st_mtime_ns for file in tmp_path.glob("two/store/training/*/state")}
    ordeal.wait_for(lambda: any(f.stat().st_mtime_ns != t for f, t in saved.items()))
    ordeal.workers(driver, "ray::ImplicitFunc")[0].kill()  # and then the trial itself
    ordeal.finish(driver)
    assert watched.beyond_loopback((tmp_path / "trace").read_text()) == []
    ordeal.finish(start("one", 1))

    found = [
        {
            each.parent.name[:32]: load_file(each)
            for each in tmp_path.glob(f"{out}/store/*/*/model.*")
        }
        for out in ("one", "two")
    ]
    assert found[0].keys() == found[1].keys()
    assert len(found[0]) == 6
    for key, weights in found[0].items():
        for name, values in weights.items():
            np.testing.assert_allclose(found[1][key][name], values, atol=1e-4)


@pytest.mark.slow
def test_a_search_on_teams_goes_on_past_stopped_and_diverged_trials(study, books, tmp_path):
    rates = tune.loguniform(0.01, 10)
    models = search(family="lstm", learning_rate=rates, samples=3, **TINY)
    models += [Training(family="lstm", name="wild", learning_rate=1e6, **TINY)]
    sweep = make_sweep(study, books, models, resources=Resources(cpus=2, trial_workers=2))
    with pytest.raises(IncompleteSweepError, match="wild: It diverged"):
        api.run(sweep, tmp_path)
    results = Results.open(tmp_path)
    assert len(results) == 3
    assert results["lstm-search2"].params["stopped_early"]


def test_no_more_trials_begin_than_have_room_beside_a_team():
    capacity, needs = Capacity.of([Node(64, 8, 1e12)]), {"CPU": 8, "GPU": 1}
    for sizes, expected in [([1] * 20, None), ([2] * 20, 4), ([5, 2, 1, 1, 1], 3), ([8, 1], 1)]:
        assert count_at_once([Allocation(n, needs) for n in sizes], capacity) == expected


def workers_of(trials, nodes, **resources):
    sized = {each.name: (each, 1e9) for each in trials}
    found = allocate(sized, Resources(**resources), Capacity.of(nodes))
    return {name: each.n_workers for name, each in found.items()}


def test_spare_gpus_go_to_the_longest_trials_within_a_node():
    trials = [Training(family=family) for family in ("bert", "glove", "gpt2", "lstm")]
    one_node, eight_nodes = [Node(64, 8, 1e12)], [Node(8, 1, 1e11)] * 8
    assert workers_of(trials, one_node) == {"lstm": 5, "gpt2": 2, "bert": 1, "glove": 1}
    assert set(workers_of(trials, eight_nodes).values()) == {1}
    assert workers_of(trials, eight_nodes, trial_workers=4)["lstm"] == 4
    assert workers_of([Training(family="gpt2", width=32, epochs=0.1)], one_node) == {"gpt2": 1}
    many = [Training(family="gpt2", name=str(n), seed=n) for n in range(20)]
    assert set(workers_of(many, one_node).values()) == {1}
    with pytest.raises(InputError, match="9 workers, but there is room for 8"):
        Capacity.of(one_node).check_trial_fits(1, 1, 9)
