"""The work of a feature task: load a model once, and store its designs, losses and surprisal."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.corpus.splits import held_out_texts
from lmfmri.data.alignment import is_unspaced
from lmfmri.data.regressors import Regressors, read_runs
from lmfmri.data.study import Run
from lmfmri.encoding.settings import Design
from lmfmri.errors import InputError
from lmfmri.models.interface import Context, Layer, Loss, Model, normalised
from lmfmri.models.sources import NOT_TRANSFORMERS, Source
from lmfmri.models.surprisal import word_surprisal
from lmfmri.store import Store, make_key
from lmfmri.store.inputs import Inputs
from lmfmri.store.keys import LSTM_SURPRISAL_VERSION, UNSPACED_SENTENCES_VERSION


@dataclass(frozen=True)
class Stimulus:
    """What models are run on: a study's runs, a corpus's test text, and the ERP sentences.

    `nuisance` stands for the study's language and its own regressors.
    """

    runs: list[Run]
    tr: float
    designs: Sequence[Design]
    nuisance: str = ""
    corpus_key: str | None = None
    sentences: list[str] = field(default_factory=list)
    corrected: bool = True

    @cached_property
    def key(self) -> str:
        runs = [[run.story.key, run.n_scans, run.first_scan_at] for run in self.runs]
        return make_key("story", runs=runs, tr=self.tr)

    @property
    def texts(self) -> list[str]:
        """What no model may be trained on."""
        return [run.story.text for run in self.runs] + [" ".join(self.sentences)] * bool(
            self.sentences
        )

    @cached_property
    def _sentences_key(self) -> str:
        fields: dict[str, Any] = {"sentences": self.sentences}
        if any(map(is_unspaced, set("".join(self.sentences)))):
            fields["version"] = UNSPACED_SENTENCES_VERSION
        return make_key("story", **fields)

    def design_key(self, source: Source, design: Design) -> str:
        context = design.context
        if source.family in NOT_TRANSFORMERS:  # they read no windows
            context = replace(context, positions="raw")
        reading = context.key_fields() if source.path or source.checkpoint else None
        return make_key("design", **source.key_fields(), of=[self.key, reading, design.timing])

    def nuisance_key(self, design: Design) -> str:
        return make_key("design", nuisance=self.nuisance, of=[self.key, design.timing])

    def loss_keys(self, source: Source) -> dict[str, str]:
        """Without a study, the story is the ERP sentences."""
        story = [run.story.key for run in self.runs] or (self.sentences and self._sentences_key)
        texts = {"story": story, "test": self.corpus_key}
        texts = {name: of for name, of in texts.items() if of and source.reads_text}
        return {name: make_key("loss", **source.key_fields(), of=of) for name, of in texts.items()}

    def unknown_keys(self, source: Source) -> list[str]:
        """There is none without a study or a vocabulary."""
        counted = bool(self.runs and (source.path or source.checkpoint))
        return [make_key("loss", model=source.key, unknown=self.key)] * counted

    def window_key(self, source: Source) -> str | None:
        """Where a published transformer's number of positions is, for the methods."""
        needed = self.runs and source.is_published_transformer
        return make_key("window", model=source.key) if needed else None

    def surprisal_key(self, source: Source) -> str:
        fields: dict[str, Any] = {"of": self._sentences_key, "corrected": self.corrected}
        if source.family == "lstm":
            fields["version"] = LSTM_SURPRISAL_VERSION
        return make_key("surprisal", **source.key_fields(), **fields)

    def keys(self, source: Source) -> list[str]:
        """Everything that `extract` stores, in the order in which it does."""
        keys = [self.design_key(source, design) for design in self.designs if self.runs]
        if window := self.window_key(source):
            keys.append(window)
        keys += [*self.unknown_keys(source), *self.loss_keys(source).values()]
        return keys + [self.surprisal_key(source)] * bool(self.sentences and source.reads_text)

    def losses(self, store: Store, source: Source) -> dict[str, Loss]:
        stored = {name: store.read_json(key) for name, key in self.loss_keys(source).items()}
        return {name: Loss(**fields) for name, fields in stored.items() if fields}

    def n_unknown(self, store: Store, source: Source) -> int | None:
        return next(map(store.read_json, self.unknown_keys(source)), None)

    def surprisal(self, store: Store, source: Source) -> NDArray[np.float64] | None:
        if not (self.sentences and source.reads_text):
            return None
        return store.read_arrays(self.surprisal_key(source)).get("nats")


def extract(store: Store, stimulus: Stimulus, source: Source, inputs: Inputs) -> None:
    if source.checkpoint:
        with store.borrow(source.checkpoint) as folder:
            return _extract(store, stimulus, source, replace(source, path=folder).load())
    with inputs.open(store) as moved:
        if source.reads_text:
            model = replace(source, path=source.path and moved(source.path)).load()
            return _extract(store, stimulus, source, model)
        timings = [run.story.timings for run in stimulus.runs]
        runs = read_runs([moved(file) for file in source.files], timings)
    layers = [[replace(run, values=normalised(run.values))] for run in runs]
    return _write_designs(store, stimulus, source, stimulus.designs, layers)


def read_layers(model: Model, run: Run, context: Context) -> list[Regressors]:
    layers = model.layers(run.story, context)
    if not all(np.isfinite(layer).all() for layer in layers):
        raise InputError("Its activations are not finite.")
    return [Regressors(normalised(layer)) for layer in layers]


def write_design(store: Store, key: str, runs: list[list[Layer]]) -> None:
    """Store each run's (scans, features) layers side by side."""
    arrays = {str(n): np.hstack(layers, dtype=np.float32) for n, layers in enumerate(runs)}
    store.write_arrays(key, {**arrays, "widths": [layer.shape[1] for layer in runs[0]]})


def read_design(store: Store, key: str) -> tuple[list[Layer], list[slice]]:
    """Return each run's design, and each layer's columns."""
    arrays = store.read_arrays(key)
    widths = arrays.pop("widths")
    columns = [slice(end - n, end) for n, end in zip(widths, np.cumsum(widths), strict=True)]
    return list(arrays.values()), columns


def _write_designs(
    store: Store,
    stimulus: Stimulus,
    source: Source,
    designs: Sequence[Design],
    layers: Iterable[list[Regressors]],
) -> None:
    wanted = {stimulus.design_key(source, design): design for design in designs}
    matrices: dict[str, list[list[Layer]]] = {key: [] for key in store.missing(wanted)}
    for run, each in zip(stimulus.runs, layers, strict=True) if matrices else ():
        for key, runs in matrices.items():
            runs.append(wanted[key].matrices(run, stimulus.tr, each))
    for key, runs in matrices.items():
        write_design(store, key, runs)


def _extract(store: Store, stimulus: Stimulus, source: Source, model: Model) -> None:
    for context in dict.fromkeys(design.context for design in stimulus.designs if stimulus.runs):
        designs = [design for design in stimulus.designs if design.context == context]
        layers = (read_layers(model, run, context) for run in stimulus.runs)
        _write_designs(store, stimulus, source, designs, layers)
    if (window := stimulus.window_key(source)) and not store.has(window):
        store.write_json(window, getattr(model, "positions", None))
    for key in store.missing(stimulus.unknown_keys(source)):
        store.write_json(key, sum(model.n_unknown(run.story) for run in stimulus.runs))
    for name, key in stimulus.loss_keys(source).items():
        if store.has(key):
            continue
        if name == "test" and stimulus.corpus_key:
            loss = model.loss(held_out_texts(store, stimulus.corpus_key, "test"))
        else:
            loss = model.loss([run.story.text for run in stimulus.runs] or stimulus.sentences)
        store.write_json(key, loss and asdict(loss))
    if stimulus.sentences and not store.has(key := stimulus.surprisal_key(source)):
        nats = word_surprisal(model, stimulus.sentences, corrected=stimulus.corrected)
        store.write_arrays(key, {} if nats is None else {"nats": nats})
