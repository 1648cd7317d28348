"""GPT-2. Its recipe is in `lmfmri.training.transformers`."""

from lmfmri.training.families.family import Family


class Gpt2(Family):
    """A transformer that predicts the next token."""

    name, title, colour = "gpt2", "GPT-2", "#009E73"
