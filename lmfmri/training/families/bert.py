"""BERT. Its recipe is in `lmfmri.training.transformers`."""

from lmfmri.training.families.family import Family


class Bert(Family):
    """A transformer that predicts masked tokens."""

    name, title, colour = "bert", "BERT", "#0072B2"
    tokenizer = "wordpiece"
    n_special = 2
    # Masked prediction stays at word frequencies for a long time unless sequences are short.
    laptop = {**Family.laptop, "epochs": 3, "learning_rate": 1e-3, "context": 16, "batch_size": 64}
    fast = {**Family.fast, "epochs": 1.25, "learning_rate": 0.015}
    laptop_fast = {"epochs": 0.7}
