"""Searches: their draws, and ASHA on real Ray Tune."""

import random

import pytest
from ray import tune
from test_trials import TINY, make_sweep

from lmfmri import api
from lmfmri.errors import InputError
from lmfmri.sweep import Resources, search


def test_more_samples_and_more_spaces_keep_the_first_draws():
    rate = tune.loguniform(1e-4, 1e-2)
    few = search(family="gpt2", learning_rate=rate, samples=3)
    assert search(family="gpt2", learning_rate=rate, samples=8)[:3] == few
    wider = search(family="gpt2", layers=tune.randint(1, 9), learning_rate=rate, samples=3)
    assert [each.learning_rate for each in wider] == [each.learning_rate for each in few]
    assert len({each.learning_rate for each in few}) == 3
    assert all(1e-4 <= each.learning_rate <= 1e-2 for each in few)
    assert [each.name for each in few] == ["gpt2-search0", "gpt2-search1", "gpt2-search2"]


def test_lists_make_searches_of_their_own_and_a_repeated_draw_counts_once():
    found = search(family=tune.grid_search(["gpt2", "bert"]), width=tune.choice([64, 128]))
    assert sorted((each.search, each.width) for each in found) == [
        (f"{family}-search", width) for family in ("bert", "gpt2") for width in (64, 128)
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "no setting is a search space"),
        ({"vocabulary": tune.randint(300, 900)}, "cannot be compared across vocabulary"),
        ({"clip": tune.uniform(1, 2), "samples": 0}, "samples must be"),
        ({"clip": tune.sample_from(lambda config: random.random())}, "draws anew"),
        ({"dropout": tune.uniform(1, 2)}, "dropout"),
    ],
)
def test_bad_searches(settings, message):
    with pytest.raises(InputError, match=message):
        search(family="gpt2", **settings)


@pytest.mark.usefixtures("shared_ray")
def test_an_extended_search_repeats_no_trial_and_judges_by_the_old_ones(study, books, tmp_path):
    def run(samples):
        trials = search(
            family="lstm", learning_rate=tune.loguniform(0.01, 10), samples=samples, **TINY
        )
        sweep = make_sweep(study, books, trials, resources=Resources(trial_cpus=2))
        results = {result.model: result for result in api.run(sweep, tmp_path)}
        written = {f: f.stat().st_mtime_ns for f in tmp_path.glob("store/training/*/history.json")}
        return trials, results, written

    _, _, before = run(2)
    trials, results, after = run(3)
    assert before.items() < after.items()
    rates = [each.learning_rate for each in trials]
    assert rates[2] < max(rates[:2]) / 3, "the new draw is meant to be a poor one"
    assert results["lstm-search2"].params["stopped_early"]
    losses = {name: each.curves["validation_loss"][-1][1] for name, each in results.items()}
    assert [n for n, each in results.items() if each.params["chosen"]] == [
        min(losses, key=losses.get)
    ]
    assert "in which it has the lowest validation loss" in (tmp_path / "report.html").read_text()
