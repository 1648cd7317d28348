"""The demo's sweep, on simulated data."""

from pathlib import Path

from lmfmri.data.simulate import simulate_corpus, simulate_study
from lmfmri.data.simulate_trials import simulate_trials
from lmfmri.errors import InputError
from lmfmri.sweep import Controls, Corpus, Erp, Sweep, grid
from lmfmri.terminal import note


def demo_sweep(folder: Path) -> Sweep:
    """Simulate the inputs into `folder`, unless they are there, and return the sweep over them."""
    note(f"The demo's corpus, story, brains and ERPs are SIMULATED; they are in {folder}.")
    if not (folder / "study.yaml").exists():  # written last
        try:
            simulate_corpus(folder / "corpus")
            simulate_trials(folder / "trials.csv")
            simulate_study(folder)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}.") from None
    size = {"layers": 1, "width": 64, "vocabulary": 1000, "dropout": 0.0, "batch_size": 16}
    adam = size | {"learning_rate": 5e-3, "warmup": 0.05}
    trainings = [
        *grid(family="gpt2", epochs=3, context=32, **adam),
        *grid(
            family="bert", epochs=4, context=16, **adam | {"batch_size": 32, "learning_rate": 3e-3}
        ),
        *grid(family="lstm", epochs=2, context=16, **size),
        *grid(family="glove", epochs=10, **size),
    ]
    return Sweep(
        name="demo on simulated data",
        study=folder / "study.yaml",
        erp=Erp(trials=folder / "trials.csv", predictors=("true_surprisal",)),
        corpus=Corpus(books=folder / "corpus", evaluation_bytes=30_000),
        models=[*trainings, "ngram:3", "random", "word-rate"],
        checkpoints=1,
        controls=Controls(shifts=99, sample=64),
    )
