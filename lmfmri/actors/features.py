"""The work of a feature task: load a model once, and store its designs, losses and surprisal."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lmfmri.corpus.splits import held_out_texts
from lmfmri.data.study import Run
from lmfmri.encoding.design import hrf_matrix
from lmfmri.errors import InputError
from lmfmri.models.interface import Context, Loss, Model, word_features
from lmfmri.models.sources import Source
from lmfmri.models.surprisal import word_surprisal
from lmfmri.store import Store, make_key
from lmfmri.store.inputs import Inputs


@dataclass(frozen=True)
class Stimulus:
    """What models are run on: a study's runs, a corpus's test text, and the ERP sentences."""

    runs: list[Run]
    tr: float
    context: Context
    corpus_key: str | None = None
    sentences: list[str] = field(default_factory=list)
    corrected: bool = True

    @cached_property
    def description(self) -> list[object]:
        runs = [[run.story.key, run.n_scans, run.first_scan_at] for run in self.runs]
        return [runs, self.tr, self.context.model_dump()]

    @property
    def texts(self) -> list[str]:
        """What no model may be trained on."""
        return [run.story.text for run in self.runs] + [" ".join(self.sentences)] * bool(
            self.sentences
        )

    @cached_property
    def _sentences_key(self) -> str:
        return make_key("story", sentences=self.sentences)

    def design_key(self, source: Source) -> str:
        return make_key("design", model=source.key, stimulus=self.description)

    def loss_keys(self, source: Source) -> dict[str, str]:
        """Without a study, the story is the ERP sentences."""
        story = [run.story.key for run in self.runs] or (self.sentences and self._sentences_key)
        texts = {"story": story, "test": self.corpus_key}
        return {name: make_key("loss", model=source.key, of=of) for name, of in texts.items() if of}

    def surprisal_key(self, source: Source) -> str:
        return make_key(
            "surprisal", model=source.key, of=self._sentences_key, corrected=self.corrected
        )

    def keys(self, source: Source) -> list[str]:
        """Everything that `extract` stores, in the order in which it does."""
        keys = [self.design_key(source)] * bool(self.runs) + list(self.loss_keys(source).values())
        return keys + [self.surprisal_key(source)] * bool(self.sentences)

    def losses(self, store: Store, source: Source) -> dict[str, Loss]:
        stored = {name: store.read_json(key) for name, key in self.loss_keys(source).items()}
        return {name: Loss(**fields) for name, fields in stored.items() if fields}

    def surprisal(self, store: Store, source: Source) -> NDArray[np.float64] | None:
        return store.read_arrays(self.surprisal_key(source)).get("nats") if self.sentences else None


def extract(store: Store, stimulus: Stimulus, source: Source, inputs: Inputs) -> None:
    if source.checkpoint:
        with store.borrow(source.checkpoint) as folder:
            _extract(store, stimulus, source, replace(source, path=folder).load())
    else:
        with inputs.open(store) as moved:
            _extract(
                store,
                stimulus,
                source,
                replace(source, path=source.path and moved(source.path)).load(),
            )


def _extract(store: Store, stimulus: Stimulus, source: Source, model: Model) -> None:
    if stimulus.runs and not store.has(key := stimulus.design_key(source)):
        designs = {}
        for index, run in enumerate(stimulus.runs):
            features = word_features(model, run.story, stimulus.context)
            if not np.isfinite(features).all():
                raise InputError(f"Its activations in run {index + 1} are not finite.")
            events = run.story.timings.offsets - run.first_scan_at
            hrf = hrf_matrix(events, stimulus.tr * np.arange(run.n_scans))
            designs[str(index)] = (hrf @ features).astype(np.float32)
        store.write_arrays(key, designs)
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
