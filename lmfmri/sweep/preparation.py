"""The stages before training: subjects, the corpus and its tokens."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from lmfmri.actors.runtime import Runtime, describe_failure, finish
from lmfmri.corpus.parts import Part, prepare_part
from lmfmri.corpus.splits import CorpusPlan, describe_corpus, split_corpus
from lmfmri.corpus.tokens import TokenSet, prepare_shard, prepare_tokenizer
from lmfmri.data.study import Study
from lmfmri.data.subjects import Subject, input_files, load_subject, prepare_subject
from lmfmri.errors import InputError, LmfmriError
from lmfmri.store import Store
from lmfmri.store.inputs import Inputs, stage
from lmfmri.terminal import note, progress


def prepare_subjects(
    runtime: Runtime, store: Store, study: Study, keys: dict[str, str], failures: dict[str, str]
) -> list[Subject]:
    """Return the usable subjects, having said what was left out. Unreadable ones are failures."""
    names, size = {key: name for name, key in keys.items()}, 16 * len(study.channels)
    size *= sum(run.n_scans for run in study.runs)
    files = {key: input_files(study, names[key]) for key in store.missing(names)}
    calls = {
        key: partial(_prepare_subject, store, key, study, names[key], inputs)
        for key, inputs in stage_all(store, files).items()
    }
    errors = finish(
        runtime.tasks("Preparing {n} subjects", store, calls, memory_bytes=lambda key: size)
    )
    for error in errors.values():
        if not isinstance(error, InputError):
            raise LmfmriError(describe_failure(error))
        if len(errors) == len(names):
            raise InputError(describe_failure(error))
    failures |= {
        f"subject {n}": describe_failure(errors[k]) for n, k in keys.items() if k in errors
    }

    readable = [(name, key) for name, key in keys.items() if key not in errors]
    subjects = store.place.map(lambda pair: load_subject(store, *pair), readable)
    usable = [subject for subject in subjects if len(subject.voxels)]
    if not usable:
        raise InputError(f"{study.path}: every voxel of every subject is constant or not finite.")
    if unusable := [subject.name for subject in subjects if not len(subject.voxels)]:
        note(
            f"Left out {len(unusable)} of {len(subjects)} subjects as unusable, every voxel being "
            f"constant or not finite: {', '.join(unusable)}."
        )
    constant = sum(subject.n_constant for subject in usable)
    not_finite = sum(subject.n_not_finite for subject in usable)
    if constant or not_finite:
        note(f"Left out {constant:,} constant and {not_finite:,} non-finite voxels, over subjects.")
    first: dict[str, str] = {}
    for subject in usable:
        if (twin := first.setdefault(subject.key, subject.name)) != subject.name:
            note(f"Subjects {twin} and {subject.name} have identical files, and both are counted.")
    return usable


def prepare_corpus(runtime: Runtime, store: Store, corpus: CorpusPlan, stimuli: list[str]) -> None:
    parts = {part.key: part for part in corpus.parts}
    staged = stage_all(store, {key: parts[key].files for key in store.missing(parts)})
    calls = {
        key: partial(_prepare_part, store, parts[key], stimuli, each)
        for key, each in staged.items()
    }
    runtime.require("Reading the corpus", store, calls)
    if not store.has(corpus.key):
        split_corpus(store, corpus)
    note(describe_corpus(store, corpus.key))


def prepare_tokens(runtime: Runtime, store: Store, token_sets: list[TokenSet]) -> None:
    distinct = {tokens.tokenizer_key: tokens for tokens in token_sets}
    calls = {key: partial(prepare_tokenizer, store, tokens) for key, tokens in distinct.items()}
    runtime.require("Training tokenizers", store, calls)
    calls = {
        key: partial(prepare_shard, store, tokens, key, rows)
        for tokens in distinct.values()
        for key, rows in tokens.shards(store).items()
    }
    runtime.require("Tokenising", store, calls)


def stage_all(store: Store, files: Mapping[str, Sequence[Path]]) -> dict[str, Inputs]:
    uploads = store.remote and any(files.values())
    with progress("Uploading inputs", len(files)) if uploads else nullcontext() as advance:
        staged = {}
        for key, each in files.items():
            staged[key] = stage(store, each)
            if advance:
                advance(1)
    return staged


def _prepare_subject(store: Store, key: str, study: Study, name: str, inputs: Inputs) -> None:
    with inputs.open(store) as moved:
        bold = {name: [moved(file) for file in study.bold[name]]}
        prepare_subject(store, key, replace(study, bold=bold), name)


def _prepare_part(store: Store, part: Part, stimuli: list[str], inputs: Inputs) -> None:
    with inputs.open(store) as moved:
        prepare_part(store, replace(part, files=[moved(file) for file in part.files]), stimuli)
