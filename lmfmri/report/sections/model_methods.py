"""The methods' sentence on each model: what it is, and what it was trained on."""

from collections.abc import Mapping

from lmfmri.models.baselines import RANDOM_WIDTH
from lmfmri.models.functions import FUNCTION
from lmfmri.models.sources import FEATURES
from lmfmri.results.records import Description
from lmfmri.store.software import join_versions
from lmfmri.training.families import FAMILIES

_BASELINES = {
    "word-rate": "is 1 for each word",
    "random": f"has {RANDOM_WIDTH} fixed Gaussian numbers for each word",
    FEATURES: "has features that were read from those files",
    FUNCTION: "has features that a Python function computed from each run's words",
}
_FAST_RECIPE = (
    "lmfmri's fast recipe, with AdamW for embeddings and vectors, a warm-up-stable-decay schedule "
    "and, for a large vocabulary, a sampled softmax"
)


def count(n: float, noun: str) -> str:
    return f"{n:,.10g} {noun}" if n == 1 else f"{n:,.10g} {noun}s"


def describe_models(models: Mapping[str, Description]) -> str:
    """Return the methods' sentences on the models.

    `models` are by the name to give them.
    """
    alike: dict[str, list[str]] = {}
    for name in sorted(models):
        alike.setdefault(_describe(models[name]), []).append(f"“{name}”")
    return " ".join(
        f"Each of {', '.join(names)} {text}." if names[1:] else f"{names[0]} {text}."
        for text, names in alike.items()
    )


def describe_software(parts: list[dict[str, list[str]]]) -> str:
    """Name each library with every version that computed some of the results."""
    versions = join_versions(parts).items()
    return f"Software: {', '.join(f'{name} {" and ".join(each)}' for name, each in versions)}."


def _describe(model: Description) -> str:
    if model.family in _BASELINES:
        return _BASELINES[model.family]
    if model.checkpoint:
        return _describe_own(model)
    if model.family == "glove":
        return "has word vectors that were read from a file"
    if model.family == "ngram":
        return "is a Kneser-Ney n-gram from another sweep"
    size, precision = model.facts.get("size"), model.params["precision"]
    network = f"is a model of the type {model.family}"
    if size:
        network += f" with {count(size['layers'], 'layer')} of width {size['width']:,}"
    if not model.trained:
        return f"{network}, with random initial weights, run in {precision}"
    weights = f"the weights that it came with (hash {model.params['weights_hash'][:12]})"
    return f"{network}, run in {precision} with {weights}, and not trained further"


def _describe_own(model: Description) -> str:
    """Describe a model that a sweep trained or counted."""
    settings = model.params
    vocabulary = f"a vocabulary of at most {settings['vocabulary']:,}"
    if model.family == "ngram":
        kind = f"a Kneser-Ney model of order {settings['order']}"
        return f"is {kind} with {vocabulary}, counted on {_describe_corpus(model)}"
    family, size = FAMILIES[model.family], f"width {settings['width']:,}"
    if "layers" in settings:
        size = f"{count(settings['layers'], 'layer')} of {size}"
    network = f"is a {family.noun} with {size} and {vocabulary}"
    if config := settings.get("config"):
        network += f", of the type {settings['architecture']} as {config} configures it"
    if start := settings.get("start"):
        network = f"is {start}, of the type {settings['architecture']} with {size}"
    if not model.trained:
        weights = "random weights" if start else "its random initial weights"
        return f"{network}, with {weights} (seed {settings['seed']})"
    epochs = count(settings["epochs"], "epoch")
    length = f"for {epochs}"
    if settings["stopped_early"]:
        length = f"until it was stopped early, at step {model.step:,} of a schedule of {epochs}"
    optimiser, steps = family.optimiser, family.describe_steps(settings)
    if settings.get("recipe") == "fast":
        optimiser, steps = "Muon", [_FAST_RECIPE, *steps]
    rate = f"{optimiser} at a learning rate of {settings['learning_rate']:g}"
    recipe = "; ".join([rate, *steps, f"seed {settings['seed']}"])
    trained = "trained further" if start else "trained"
    text = f"{network}, {trained} on {_describe_corpus(model)} {length} ({recipe})"
    if search := settings.get("search"):
        text += f", as a draw of the search “{search}”"
    if settings.get("chosen"):
        text += ", in which it has the lowest validation loss"
    return text


def _describe_corpus(model: Description) -> str:
    text, facts = f"the set “{model.params['corpus']}”", model.facts
    if size := facts.get("corpus_bytes"):
        text = f"{size / 1e6:,.4g} MB of text, {text}"
    if sources := facts.get("corpus_sources"):
        text += f" from {' and '.join(sources)}"
    return f"{text}," if size and model.family != "ngram" else text
