"""The stages before training: subjects, the corpus and its tokens."""

from functools import partial

from lmfmri.actors.runtime import Runtime
from lmfmri.corpus.parts import prepare_part
from lmfmri.corpus.splits import CorpusPlan, describe_corpus, split_corpus
from lmfmri.corpus.tokens import TokenSet, prepare_shard, prepare_tokenizer
from lmfmri.data.study import Study
from lmfmri.data.subjects import Subject, load_subject, prepare_subject
from lmfmri.errors import InputError
from lmfmri.store import Store
from lmfmri.terminal import note


def prepare_subjects(
    runtime: Runtime, store: Store, study: Study, keys: dict[str, str]
) -> list[Subject]:
    """Return the usable subjects, having said what was left out."""
    calls = {
        key: partial(prepare_subject, store, key, study, name)
        for name, key in keys.items()
        if not store.has(key)
    }
    size = 16 * len(study.channels) * sum(run.n_scans for run in study.runs)
    title = f"Preparing {len(calls)} subjects"
    runtime.require(title, calls, size)

    subjects = [load_subject(store, name, key) for name, key in keys.items()]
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
    calls = {
        part.key: partial(prepare_part, store, part, stimuli)
        for part in corpus.parts
        if not store.has(part.key)
    }
    runtime.require("Reading the corpus", calls)
    if not store.has(corpus.key):
        split_corpus(store, corpus)
    note(describe_corpus(store, corpus.key))


def prepare_tokens(runtime: Runtime, store: Store, token_sets: list[TokenSet]) -> None:
    distinct = {tokens.tokenizer_key: tokens for tokens in token_sets}
    calls = {
        key: partial(prepare_tokenizer, store, tokens)
        for key, tokens in distinct.items()
        if not store.has(key)
    }
    runtime.require("Training tokenizers", calls)
    calls = {
        key: partial(prepare_shard, store, tokens, key, rows)
        for tokens in distinct.values()
        for key, rows in tokens.shards(store).items()
        if not store.has(key)
    }
    runtime.require("Tokenising", calls)
