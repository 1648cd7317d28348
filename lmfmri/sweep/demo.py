"""The demo's sweep, on simulated data."""

from pathlib import Path

from lmfmri.corpus.settings import Corpus
from lmfmri.data.simulate import simulate_corpus, simulate_study
from lmfmri.erp.settings import Erp
from lmfmri.erp.trials.simulate import simulate_trials
from lmfmri.outputs import open_outputs
from lmfmri.store.places import split_output
from lmfmri.sweep.folder import open_store
from lmfmri.sweep.settings import Sweep
from lmfmri.terminal import note
from lmfmri.training.settings import grid

_SIMULATED = "simulated"


def demo_sweep(out: str | Path) -> Sweep:
    """Simulate the inputs into `out`, unless they are there, and return the sweep over them."""
    open_store(out, _SIMULATED)
    folder = split_output(out)[0] / _SIMULATED
    note(f"The demo's corpus, story, brains and ERPs are SIMULATED; they are in {folder}.")
    with open_outputs(folder.parent) as outputs:
        if not all((folder / name).exists() for name in ("study.yaml", "trials.csv")):
            with outputs.writing(_SIMULATED) as draft:
                simulate_corpus(draft / _SIMULATED / "corpus")
                simulate_trials(draft / _SIMULATED / "trials.csv")
                simulate_study(draft / _SIMULATED)
    size = {"layers": 1, "width": 64, "vocabulary": 1000, "batch_size": 32, "context": 16}
    trainings = [
        *grid(family=["gpt2", "lstm"], recipe="fast", epochs=1, **size),
        # With fewer steps, it learns the grammar but not the topics.
        *grid(family="bert", recipe="fast", epochs=5, **size | {"layers": 2, "batch_size": 64}),
        *grid(family="glove", epochs=10, width=64, vocabulary=1000),
    ]
    return Sweep(
        name="demo on simulated data",
        study=folder / "study.yaml",
        erp=Erp(trials=folder / "trials.csv", predictors=("true_surprisal",)),
        corpus=Corpus(books=folder / "corpus", evaluation_bytes=30_000),
        models=[*trainings, "ngram:3", "random", "word-rate"],
        checkpoints=1,
    )
