"""Input beyond a stated limit is refused before any long work."""

import os

import numpy as np
import pytest
from builders import edit_study

from lmfmri import api
from lmfmri.errors import InputError
from lmfmri.sweep import Corpus, Sweep, grid


def too_many_features(study):
    for run in (1, 2, 3):
        np.lib.format.open_memmap(study.parent / f"f{run}.npy", "w+", "i1", (80, 13_000_000))
    return {"models": [f"features:{study.parent}/f{{run}}.npy"]}


def too_many_regressors(study):
    for run in (1, 2, 3):
        np.save(study.parent / f"f{run}.npy", np.ones((80, 51)))
    edit_study(study, regressors={"many": "f{run}.npy"})


def too_little_memory(study):
    training = {"corpus": Corpus(books=study.parent), "models": grid(family="gpt2")}
    return training | {"resources": {"memory_gb": 0.001}}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda study: os.truncate(study, 2 * 10**6), "1 MB limit"),
        (lambda study: os.truncate(study.parent / "run1.csv", 501 * 10**6), "500 MB limit"),
        (lambda study: edit_study(study, runs=[{"words": "a"}] * 201), "at most 200"),
        (lambda study: {"models": [f"m{n}" for n in range(10_001)]}, "at most 10000"),
        (too_many_features, "limit of 1,000,000,000"),
        (too_many_regressors, "51 regressors, and the limit is 50"),
        (too_little_memory, r"120 scans x 2,304 features needs 0.00\d+ GB"),
    ],
)
def test_refusals(study, tmp_path, spoil, message):
    settings = {"study": study, "models": ["random"]} | (spoil(study) or {})
    with pytest.raises(InputError, match=message) as refusal:
        api.run(Sweep(**settings), tmp_path)
    assert len(str(refusal.value)) < 500
    assert not (tmp_path / "store/subject").exists()


def test_too_long_a_text_for_an_ngram_is_refused(tmp_path):
    (sentences := tmp_path / "a.txt").write_text("A word.")
    (corpus := tmp_path / "corpus.txt").touch()
    os.truncate(corpus, 10**9)
    with pytest.raises(InputError, match="at most 100,000,000 tokens"):
        api.surprisal(sentences, "ngram:3", corpus=corpus)
