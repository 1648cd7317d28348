"""The feature task: load a model once, and store its designs, losses and surprisal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby

from lmfmri.corpus.splits import held_out_texts
from lmfmri.data.stimulus.features import Features, read_runs
from lmfmri.data.study import Run
from lmfmri.models.interface import Context, Layer, Model, normalised
from lmfmri.models.sources import Source
from lmfmri.models.surprisal import word_surprisal
from lmfmri.scoring.design import Design
from lmfmri.scoring.extraction import Extraction, read_layers, write_design
from lmfmri.store import Store
from lmfmri.store.inputs import Inputs


def extract(
    store: Store, extraction: Extraction, source: Source, inputs: Inputs, device: str = "auto"
) -> None:
    """Store those of `extraction.keys(source)` that are missing. `inputs` are the model's files."""
    if source.checkpoint:
        with store.borrow(source.checkpoint) as folder:
            return _run_model(store, extraction, source, replace(source, path=folder).load(device))
    with inputs.open(store) as moved:
        if source.reads_text:
            with replace(source, path=source.path and moved(source.path)).open(device) as model:
                return _run_model(store, extraction, source, model)
        timings = [run.story.timings for run in extraction.runs]
        runs = read_runs([moved(file) for file in source.files], timings)
        layers = ([replace(run, values=normalised(run.values))] for run in runs)
        return _write_designs(store, extraction, source, extraction.designs, layers)


def _write_designs(
    store: Store,
    extraction: Extraction,
    source: Source,
    designs: Sequence[Design],
    layers: Iterable[list[Features]],
) -> None:
    """Store the designs that are missing.

    `layers` has each run's, and is not read if all the designs are stored.
    """
    wanted = {extraction.design_key(source, design): design for design in designs}
    matrices: dict[str, list[list[Layer]]] = {key: [] for key in store.missing(wanted)}
    if not matrices:
        return
    for run, each in zip(extraction.runs, layers, strict=True):
        for key, runs in matrices.items():
            runs.append(wanted[key].matrices(run, run.tr, each))
    for key, runs in matrices.items():
        write_design(store, key, runs)


def _read_each(model: Model, runs: list[Run], context: Context) -> Iterator[list[Features]]:
    """Yield each run's layers. Neighbours that differ only in their clock are read once."""
    for _, alike in groupby(runs, key=lambda run: run.story.key):
        own = list(alike)
        yield from [read_layers(model, own[0], context)] * len(own)


def _run_model(store: Store, extraction: Extraction, source: Source, model: Model) -> None:
    runs, sentences = extraction.runs, extraction.sentences
    for context in dict.fromkeys(design.context for design in extraction.designs if runs):
        designs = [design for design in extraction.designs if design.context == context]
        _write_designs(store, extraction, source, designs, _read_each(model, runs, context))
    if (key := extraction.window_key(source)) and not store.has(key):
        store.write_json(key, getattr(model, "positions", None))
    if (key := extraction.unknown_key(source)) and not store.has(key):
        store.write_json(key, sum(map(model.n_unknown, extraction.passages)))
    for name, key in extraction.loss_keys(source).items():
        if store.has(key):
            continue
        if name == "test" and extraction.corpus_key:
            loss = model.loss(held_out_texts(store, extraction.corpus_key, "test"))
        else:
            loss = model.loss([each.text for each in extraction.passages] or sentences)
        store.write_json(key, loss and asdict(loss))
    if (key := extraction.surprisal_key(source)) and not store.has(key):
        nats = word_surprisal(model, sentences, corrected=extraction.corrected)
        store.write_arrays(key, {} if nats is None else {"nats": nats})
