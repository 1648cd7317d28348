"""A setting is in a key only by its literal name, and no setting is left out by accident."""

import dataclasses

import pytest

from lmfmri.corpus.splits import CorpusPlan
from lmfmri.models.interface import Context
from lmfmri.scoring.problems import Problem
from lmfmri.sweep import Corpus, Design, Training
from lmfmri.training.job import Job

CORPUS = CorpusPlan("corpus/fixed", Corpus(books="books"), [], 0)
UNUSUAL = {"layers": 3, "width": 96, "vocabulary": 999, "corpus": "small", "seed": 7, "epochs": 1.5}
UNUSUAL |= {"context": 48, "batch_size": 6, "accumulation": 2, "learning_rate": 0.003}
UNUSUAL |= {"warmup": 0.2, "dropout": 0, "clip": 2, "precision": "bfloat16"}


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"family": "glove"}, "998e0743b640279db2abc3500969eba2"),
        ({"family": "lstm"}, "3df661dd59fe7920b8aa8a56b0b86c50"),
        ({"family": "gpt2"}, "7d9b8eda21a51e36e6acceab0af3d137"),
        ({"family": "bert"}, "525cd4d348201a48d99277e0e31559e8"),
        ({"family": "gpt2", **UNUSUAL}, "b9d877cc50ce7aa4907e755e8b42f0b8"),
    ],
)
def test_trainings_have_the_keys_of_release_0_1(settings, key):
    assert Job(Training(**settings), CORPUS).key == f"training/{key}"


def test_a_new_field_retrains_nothing():
    class Later(Training):
        recipe: str = "paper"

    assert Job(Later(family="gpt2"), CORPUS).key == Job(Training(family="gpt2"), CORPUS).key


@pytest.mark.parametrize(
    ("settings", "left_out"),
    [
        # The content of `config` and `start` is in the key, as `origin`.
        (Training(family="gpt2"), {"name", "search", "recipe", "config", "start", "origin"}),
        (Training(family="gpt2", recipe="fast"), {"name", "search", "config", "start", "origin"}),
        (Corpus(books="books"), {"books", "wikipedia"}),  # their content is in the key
        (Design(standardise=True), set()),
        (Context(positions="centred"), set()),
        (Problem("design/a", 0), set()),
    ],
)
def test_each_field_is_in_the_key_or_known_to_be_left_out(settings, left_out):
    """If this fails for a new field, follow "Keys" in docs/architecture.md."""
    fields = dataclasses.asdict(settings) if dataclasses.is_dataclass(settings) else dict(settings)
    assert fields.keys() - settings.key_fields().keys() == left_out
