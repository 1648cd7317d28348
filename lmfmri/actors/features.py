"""The work of a feature task: load a model once, and store its designs and its losses."""

from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from lmfmri.corpus.splits import held_out_texts
from lmfmri.data.study import Run
from lmfmri.encoding.design import hrf_matrix
from lmfmri.errors import InputError
from lmfmri.models.interface import Context, Loss, word_features
from lmfmri.models.sources import Source
from lmfmri.store import Store, make_key


@dataclass(frozen=True)
class Stimulus:
    """What models are run on: a study's runs and, if there is a corpus, its test text."""

    runs: list[Run]
    tr: float
    context: Context
    corpus_key: str | None

    @cached_property
    def description(self) -> list[object]:
        runs = [[run.story.key, run.n_scans, run.first_scan_at] for run in self.runs]
        return [runs, self.tr, self.context.model_dump()]

    def design_key(self, source: Source) -> str:
        return make_key("design", model=source.key, stimulus=self.description)

    def loss_keys(self, source: Source) -> dict[str, str]:
        texts = {"story": [run.story.key for run in self.runs], "test": self.corpus_key}
        return {name: make_key("loss", model=source.key, of=of) for name, of in texts.items() if of}

    def is_stored(self, store: Store, source: Source) -> bool:
        return all(map(store.has, [self.design_key(source), *self.loss_keys(source).values()]))

    def losses(self, store: Store, source: Source) -> dict[str, Loss]:
        stored = {name: store.read_json(key) for name, key in self.loss_keys(source).items()}
        return {name: Loss(**fields) for name, fields in stored.items() if fields}


def extract(store: Store, stimulus: Stimulus, source: Source) -> None:
    model = source.load()
    if not store.has(key := stimulus.design_key(source)):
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
            loss = model.loss([run.story.text for run in stimulus.runs])
        store.write_json(key, loss and asdict(loss))
