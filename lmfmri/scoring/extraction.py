"""What models are run on, and the keys under which their features and losses are stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import batched
from typing import Any

import numpy as np

from lmfmri.arrays import Array
from lmfmri.data.clock import Sentences
from lmfmri.data.stimulus.alignment import is_unspaced
from lmfmri.data.stimulus.features import Features
from lmfmri.data.stimulus.story import Story
from lmfmri.data.study import Run
from lmfmri.errors import InputError
from lmfmri.models.interface import Context, Layer, Loss, Model, layers_of_all, normalised
from lmfmri.models.sources import Source, is_transformer
from lmfmri.scoring.design import Design
from lmfmri.store import Store, make_key
from lmfmri.store.keys import LSTM_SURPRISAL_VERSION, UNSPACED_SENTENCES_VERSION

_SENTENCES_AT_ONCE = 1000
_OVER_WORDS: dict[str, Callable[[Layer], Any]] = {
    "mean": partial(np.mean, axis=0),
    "sum": partial(np.sum, axis=0),
    "first": lambda words: words[0],
    "last": lambda words: words[-1],
}


@dataclass(frozen=True)
class Extraction:
    """The texts that every model reads: a study's runs, a corpus's test split, ERP sentences.

    Attributes
    ----------
    nuisance : a key for the study's language and its own regressors.
    corrected : whether surprisal has the word-boundary correction.
    """

    runs: list[Run]
    designs: Sequence[Design]
    nuisance: str = ""
    corpus_key: str | None = None
    sentences: list[str] = field(default_factory=list)
    corrected: bool = True

    @cached_property
    def key(self) -> str:
        runs = [[run.story.key, *run.clock.key_fields()] for run in self.runs]
        trs = [run.tr for run in self.runs]
        return make_key("story", runs=runs, tr=trs[0] if len(set(trs)) == 1 else trs)

    @cached_property
    def passages(self) -> list[Story]:
        """The distinct texts of the study, each of which a model reads by itself."""
        return list({each.key: each for run in self.runs for each in run.passages}.values())

    @property
    def texts(self) -> list[str]:
        """What no model may be trained on."""
        stories = list(dict.fromkeys(run.story.text for run in self.runs))
        return [*stories, " ".join(self.sentences)] if self.sentences else stories

    def design_key(self, source: Source, design: Design) -> str:
        context = design.context
        if not is_transformer(source.family):  # it reads no windows
            context = replace(context, positions="raw")
        pools = source.has_tokenizer or isinstance(self.runs[0].clock, Sentences)
        reading = context.key_fields() if pools else None
        return make_key("design", **source.key_fields(), of=[self.key, reading, design.timing])

    def nuisance_key(self, design: Design) -> str:
        return make_key("design", nuisance=self.nuisance, of=[self.key, design.timing])

    def loss_keys(self, source: Source) -> dict[str, str]:
        """Return the keys of its "story" and "test" losses. Without a study, sentences stand in."""
        stories = list(dict.fromkeys(run.story.key for run in self.runs))
        story = stories or (self.sentences and self._sentences_key)
        texts = {"story": story, "test": self.corpus_key}
        texts = {name: of for name, of in texts.items() if of and source.reads_text}
        return {name: make_key("loss", **source.key_fields(), of=of) for name, of in texts.items()}

    def unknown_key(self, source: Source) -> str | None:
        """Return where the count of the story's words that it does not know is."""
        needed = self.runs and source.has_tokenizer
        return make_key("loss", model=source.key, unknown=self.key) if needed else None

    def window_key(self, source: Source) -> str | None:
        """Return where a published transformer's number of positions is, for the methods."""
        needed = self.runs and source.is_published_transformer
        return make_key("window", model=source.key) if needed else None

    def surprisal_key(self, source: Source) -> str | None:
        if not (self.sentences and source.reads_text):
            return None
        fields: dict[str, Any] = {"of": self._sentences_key, "corrected": self.corrected}
        if source.family == "lstm":
            fields["version"] = LSTM_SURPRISAL_VERSION
        return make_key("surprisal", **source.key_fields(), **fields)

    def keys(self, source: Source) -> list[str]:
        """Return everything that is stored for a model, in the order in which it is."""
        designs = [self.design_key(source, design) for design in self.designs if self.runs]
        others = [self.window_key(source), self.unknown_key(source)]
        others += [*self.loss_keys(source).values(), self.surprisal_key(source)]
        return designs + [key for key in others if key]

    def perplexities(self, store: Store, source: Source) -> dict[str, Any]:
        """Return its perplexities, NaN where it has none, and labels that say what they measure."""
        stored = {name: store.read_json(key) for name, key in self.loss_keys(source).items()}
        losses = {name: Loss(**fields) for name, fields in stored.items() if fields}
        story = losses.get("story")
        held_out = losses.get("test", story)
        return {
            "perplexity": held_out.perplexity if held_out else np.nan,
            "bits_per_byte": held_out.bits_per_byte if held_out else np.nan,
            "story_perplexity": story.perplexity if story else np.nan,
            "masked": bool(story and story.masked),
            "perplexity_text": ("test" if "test" in losses else "story") if held_out else None,
        }

    def surprisal(self, store: Store, source: Source) -> Array | None:
        key = self.surprisal_key(source)
        return store.read_arrays(key).get("nats") if key else None

    @cached_property
    def _sentences_key(self) -> str:
        fields: dict[str, Any] = {"sentences": self.sentences}
        if any(map(is_unspaced, set("".join(self.sentences)))):
            fields["version"] = UNSPACED_SENTENCES_VERSION
        return make_key("story", **fields)


def read_layers(model: Model, run: Run, context: Context) -> list[Features]:
    """Return each layer's features for one run, divided by their mean L2 norm."""
    if isinstance(run.clock, Sentences):
        batches = batched(run.passages, _SENTENCES_AT_ONCE, strict=False)
        pooled = [_read_sentences(model, each, context) for each in batches]
        layers = [np.vstack(parts) for parts in zip(*pooled, strict=True)]
    else:
        layers = model.layers(run.story, context)
    if not all(np.isfinite(layer).all() for layer in layers):
        raise InputError("Its activations are not finite.")
    return [Features(normalised(layer)) for layer in layers]


def _read_sentences(model: Model, sentences: Sequence[Story], context: Context) -> list[Layer]:
    """Return each layer's (sentences, width), pooling words as their sub-words were."""
    edges, pool = (
        np.cumsum([len(each.spans) for each in sentences[:-1]], dtype=int),
        _OVER_WORDS[context.pooling],
    )
    layers = layers_of_all(model, sentences, context)
    return [np.array([pool(words) for words in np.split(layer, edges)]) for layer in layers]


def write_design(store: Store, key: str, runs: list[list[Layer]]) -> None:
    """Store each run's (scans, features) layers side by side, emptying `runs`."""
    widths = [[layer.shape[1] for layer in layers] for layers in runs]
    if any(own != widths[0] for own in widths):
        raise InputError("Its number of features differs between runs.")
    arrays: dict[str, Layer] = {}
    while runs:  # a run at a time, so that a long study is not held twice
        arrays[str(len(arrays))] = np.hstack(runs.pop(0), dtype=np.float32)
    store.write_arrays(key, {**arrays, "widths": widths[0]})


def read_design(store: Store, key: str) -> tuple[list[Layer], list[slice]]:
    """Return each run's design, and each layer's columns."""
    arrays = store.read_arrays(key)
    widths = arrays.pop("widths")
    columns = [slice(end - n, end) for n, end in zip(widths, np.cumsum(widths), strict=True)]
    return list(arrays.values()), columns
