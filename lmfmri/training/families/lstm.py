"""The word-level LSTM. Its recipe is in `lmfmri.training.lstm`."""

from typing import TYPE_CHECKING

from lmfmri.training.families.family import Family, Size

if TYPE_CHECKING:
    from lmfmri.training.settings import Training


class Lstm(Family):
    """A recurrent network that predicts the next word."""

    name, title, colour = "lstm", "LSTM", "#D55E00"
    optimiser = "SGD"
    tokenizer = "word"
    defaults = {
        "epochs": 23,
        "batch_size": 128,
        "context": 35,
        "learning_rate": 20.0,
        "dropout": 0.2,
        "clip": 0.25,
    }
    laptop = {"epochs": 2, "batch_size": 32, "dropout": 0.1}
    fast = {**Family.fast, "epochs": 3, "learning_rate": 0.03}
    laptop_fast = {"epochs": 1, "learning_rate": 0.05}
    least_context = 1
    n_tables = 2

    @property
    def noun(self) -> str:
        return "word-level LSTM"

    def size(self, settings: Training) -> Size:
        tables = 2 * settings.vocabulary * settings.width
        return Size.of_network(settings, tables + 8 * settings.width**2 * settings.layers)
