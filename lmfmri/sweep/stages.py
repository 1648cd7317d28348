"""The stages before training: subjects, their panel, the corpus and its tokens."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from lmfmri.actors.runtime import Runtime
from lmfmri.corpus.parts import CorpusPart, prepare_part, stored_parts
from lmfmri.corpus.splits import CorpusPlan, describe_corpus, plan_corpus, split_corpus
from lmfmri.corpus.tokens import TokenSet, prepare_shard, prepare_tokenizer
from lmfmri.data.clock import Sentences
from lmfmri.data.fmri.bold import is_text_matrix
from lmfmri.data.fmri.screening import find_copies
from lmfmri.data.shapes.common import Participant, listed
from lmfmri.data.study import Study
from lmfmri.data.study_checks import overrule
from lmfmri.data.subject import Subject, load_subject, prepare_subject, sketch_key
from lmfmri.errors import InputError, LmfmriError, describe_failure
from lmfmri.scoring.cohort import Cohort, find_cohorts
from lmfmri.scoring.extraction import write_design
from lmfmri.scoring.lags import describe_lags, lags_key, store_lags
from lmfmri.scoring.nuisance import nuisance_design
from lmfmri.scoring.panel import Panel
from lmfmri.scoring.reliability import Reliability
from lmfmri.scoring.setup import Scoring
from lmfmri.scoring.stage import side_by_side
from lmfmri.scoring.voxels import choose_voxels, outsider_notes
from lmfmri.store import Store
from lmfmri.store.inputs import Inputs, stage
from lmfmri.terminal import note, progress


def prepare_subjects(
    runtime: Runtime, store: Store, study: Study, keys: dict[str, str]
) -> tuple[list[Subject], dict[str, str]]:
    """Return the usable subjects, having said what was left out; and why any could not be read."""
    size = max(
        40 * len(each.channels) * max(each.splits.run_rows) for each in study.participants.values()
    )
    names = {key: name for name, key in keys.items()}
    participants = {key: study.participants[name] for key, name in names.items()}
    for key in store.missing(names):  # or a damaged subject would pass for prepared
        store.remove(sketch_key(key))
    owners = {sketch_key(key): key for key in names}
    files = {task: participants[owners[task]].files for task in store.missing(owners)}
    calls = {
        task: partial(_prepare_subject, store, owners[task], participants[owners[task]], inputs)
        for task, inputs in stage_all(store, files).items()
    }
    failed = runtime.tasks("Preparing {n} subjects", store, calls, memory_bytes=lambda key: size)
    errors = {owners[task]: error for task, error in failed.items()}
    for error in errors.values():
        if not isinstance(error, InputError):
            raise LmfmriError(describe_failure(error))
        if len(errors) == len(names):
            raise InputError(describe_failure(error))
    failures = {f"subject {n}": describe_failure(errors[k]) for n, k in keys.items() if k in errors}

    readable = [(name, key) for name, key in keys.items() if key not in errors]
    subjects = store.place.map(
        lambda pair: load_subject(store, *pair, study.participants[pair[0]]), readable
    )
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
    copies: dict[str, str] = {}
    for cohort in find_cohorts(usable):
        sketches = {s.name: store.read_arrays(sketch_key(s.key))["sketch"] for s in cohort.subjects}
        copies |= find_copies(sketches, cohort.splits.stored_sizes())
        _check_blank_rows(study, cohort)
    for copy, original in copies.items():
        note(f"Left out subject {copy}, whose data are a copy of subject {original}'s.")
    return [subject for subject in usable if subject.name not in copies], failures


def prepare_panel(
    runtime: Runtime, scoring: Scoring, subjects: list[Subject], components: int
) -> tuple[Panel, list[str]]:
    """Choose the voxels and do the work that all models share. Also returns notes on the study."""
    store, study, extraction = scoring.store, scoring.study, scoring.extraction
    if scoring.settings.gain:
        designs = {extraction.nuisance_key(design): design for design in extraction.designs}
        for key in store.missing(designs):
            write_design(store, key, nuisance_design(study, designs[key]))
    own_spaces, clock = study.own_spaces, study.runs[0].clock
    planned = [
        Reliability.plan(c, components, own_spaces=own_spaces) for c in find_cohorts(subjects)
    ]
    for title, calls in side_by_side([each.stages(store) for each in planned]):
        runtime.require(title, store, calls)
    voxels = choose_voxels(
        store, subjects, planned, scoring.voxel_set, scoring.mask, own_spaces=own_spaces
    )
    seconds = None if isinstance(clock, Sentences) else clock.row_seconds
    panel = Panel(store, scoring.regression, subjects, voxels, seconds, own_spaces)

    notes = [*_describe_censoring(subjects, clock.unit), *outsider_notes(voxels)]
    if study.tr:
        lags = lags_key(subjects, extraction.key)
        check = partial(store_lags, store, lags, study, subjects)
        runtime.require("Checking the words' timing", store, {lags: check})
        notes.insert(0, describe_lags(store, lags))
    for text in notes:
        note(text)
    for control in scoring.settings.chosen():
        for title, calls in control.stages(panel, scoring.settings):
            runtime.require(title, store, calls)
    return panel, notes


def _check_blank_rows(study: Study, cohort: Cohort) -> None:
    """In a text file, an empty row is a missing scan only if another subject has a scan there."""
    first = cohort.subjects[0]
    file = study.participants[first.name].recordings[0].file
    is_unclear = first.missing and all(each.missing == first.missing for each in cohort.subjects)
    if (
        is_unclear
        and study.tr
        and is_text_matrix(file)
        and "blank_rows" not in study.entry.skip_checks
    ):
        raise InputError(
            f"{len(first.missing)} rows are blank or zero in the files of subject {first.name}, "
            f"such as {file}, and no other subject has scans there. They may be missing scans, or "
            f"only empty rows, which must be deleted. {overrule('blank_rows')}"
        )


def _describe_censoring(subjects: list[Subject], unit: str) -> list[str]:
    if not (counts := {s.name: len(s.splits.censored) for s in subjects if s.splits.censored}):
        return []
    n_missing = sum(len(subject.missing) for subject in subjects)
    return [
        f"Censored {sum(counts.values()):,} {unit}s, of which {n_missing:,} were missing or all "
        f"zero. By subject: {listed([f'{name} ({n:,})' for name, n in counts.items()])}."
    ]


def prepare_corpus(
    runtime: Runtime, store: Store, corpus: CorpusPlan, stimuli: list[str]
) -> CorpusPlan:
    """Read and split the corpus, and return its plan with the final keys of its parts."""
    parts = {part.key if part.is_read else part.pointer: part for part in corpus.parts}
    staged = stage_all(store, {key: parts[key].files for key in store.missing(parts)})
    stored = stored_parts(store) if staged else {}
    calls = {
        key: partial(_prepare_part, store, parts[key], stimuli, stored, each)
        for key, each in staged.items()
    }
    runtime.require("Reading the corpus", store, calls)
    if calls:
        corpus = plan_corpus(store, corpus.settings, stimuli)
    if not store.has(corpus.key):
        split_corpus(store, corpus)
    note(describe_corpus(store, corpus.key))
    return corpus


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
    """Make each task's files reachable from every node."""
    uploads = store.remote and any(files.values())
    with progress("Uploading inputs", len(files)) if uploads else nullcontext() as advance:
        staged = {}
        for key, each in files.items():
            staged[key] = stage(store, each)
            if advance:
                advance(1)
    return staged


def _prepare_subject(store: Store, key: str, participant: Participant, inputs: Inputs) -> None:
    with inputs.open(store) as moved:
        prepare_subject(store, key, participant.moved(moved))


def _prepare_part(
    store: Store, part: CorpusPart, stimuli: list[str], stored: dict[str, str], inputs: Inputs
) -> None:
    with inputs.open(store) as moved:
        prepare_part(
            store, replace(part, files=[moved(file) for file in part.files]), stimuli, stored
        )
