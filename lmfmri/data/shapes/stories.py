"""An fMRI study whose recordings are found by story, so that subjects may have their own."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from lmfmri.data import study_checks as checks
from lmfmri.data.clock import Scans
from lmfmri.data.patterns import fill
from lmfmri.data.recording import Recording
from lmfmri.data.scan_times import repetition_time, start_time
from lmfmri.data.shapes.common import (
    Participant,
    Run,
    Study,
    describe_stories,
    listed,
    read_regressors,
    read_story,
)
from lmfmri.data.shapes.folds import needs_blocks, plan_splits
from lmfmri.data.shapes.grids import read_regions
from lmfmri.data.shapes.scanned import Scanned, inspect_files
from lmfmri.data.shapes.story_files import Heard, find_heard
from lmfmri.data.stimulus.story import Story
from lmfmri.data.study_file import RunEntry, StudyFile
from lmfmri.errors import InputError

_TAIL_SECONDS = 12  # after the last word, while its response lasts


def load_stories(path: Path, entry: StudyFile) -> Study:
    found, notes = find_heard(path, entry)
    names = sorted({each.story for each in found})
    checks.check_test_stories(path, entry.test, names)
    stories = {name: read_story(path, entry, _run_entry(entry, name)) for name in names}
    kin = dict(zip(names, checks.find_kin(list(stories.values())), strict=True))
    heard, left_out = _usable(entry, found, stories, kin)
    if not heard:
        raise InputError(f"{path} has no subject left. {' '.join(left_out)}")
    every = [each for own in heard.values() for each in own]
    bold = {subject: [each.file for each in own] for subject, own in heard.items()}
    scanned = inspect_files(path, entry, bold, {e.file: e.table for e in every if e.table})

    timed = {each: _clock(path, scanned, each, stories[each.story]) for each in every}
    distinct = sorted({(each.story, timed[each][0]) for each in every})
    runs = [Run(stories[name], clock, name) for name, clock in distinct]
    places = {(run.name, run.clock): n for n, run in enumerate(runs)}
    own_runs = {name: [places[e.story, timed[e][0]] for e in own] for name, own in heard.items()}
    splits = plan_splits(entry, runs, own_runs, [kin[run.name] for run in runs], pooled=True)
    participants = {}
    for name, own in heard.items():
        recordings: list[Recording] = [
            scanned.recording(each.file, is_test=each.story in entry.test, skip=timed[each][1])
            for each in own
        ]
        participants[name] = Participant(recordings, splits[name], *scanned.grids[name])

    notes += left_out + describe_stories({f"Story {run.name}": run.story for run in runs})
    if n_cut := sum(scanned.n_scans[each.file] - timed[each][0].n for each in every):
        notes.append(f"Left out {n_cut:,} scans before or after the stories, over all recordings.")
    regions = read_regions(path, entry, next(iter(scanned.grids.values()))[0])
    return Study(
        path, entry, runs, participants, notes, regions, read_regressors(path, entry, runs)
    )


def _run_entry(entry: StudyFile, story: str) -> RunEntry:
    words, text = (each and fill(each, {"story": story}) for each in (entry.words, entry.text))
    return RunEntry(words=words or "", text=text, tier=entry.tier)


def _usable(
    entry: StudyFile, found: list[Heard], stories: dict[str, Story], kin: dict[str, int]
) -> tuple[dict[str, list[Heard]], list[str]]:
    """Return each subject's recordings that can be split without a leak, and notes on the rest."""
    by_kin, by_subject = defaultdict(list), defaultdict(list)
    for name, number in kin.items():
        by_kin[number].append(name)
    notes = [
        f"These are one story, and stay on one side of every split: {listed(names)}."
        for names in by_kin.values()
        if names[1:]
    ]
    tested = {kin[name] for name in entry.test}
    for each in found:
        by_subject[each.subject].append(each)
    heard, dropped, lacking = {}, list[Heard](), []
    for subject, own in by_subject.items():
        tests = [each for each in own if each.story in entry.test]
        training = [each for each in own if kin[each.story] not in tested]
        if needs_blocks(len({kin[each.story] for each in training})):
            # Blocks of a story and of its scrambled version would hold the same sentences.
            first = {kin[each.story]: stories[each.story].key for each in reversed(training)}
            training = [e for e in training if stories[e.story].key == first[kin[e.story]]]
        if training and (tests or not entry.test):
            heard[subject] = sorted(training + tests, key=lambda each: (each.story, each.file))
            dropped += [each for each in own if each not in heard[subject]]
        else:
            lacking.append(subject)
    if dropped:
        names = sorted({each.story for each in dropped})
        notes.append(
            f"Left out {len(dropped):,} recordings of {listed(names)}, since another version of "
            "the story is tested on."
        )
    if lacking:
        notes.append(
            f"Left out {len(lacking):,} subjects who lack a test story, or any other to train on: "
            f"{listed(lacking)}."
        )
    return heard, notes


def _clock(path: Path, scanned: Scanned, heard: Heard, story: Story) -> tuple[Scans, int]:
    """Return the scans during the story, and how many come before them.

    Music and silence drive all listeners alike, and would reward any regressor that marks speech.
    """
    entry, metadata = scanned.entry, {heard.file: scanned.metadata[heard.file]}
    tr, n_scans = repetition_time(path, entry, metadata), scanned.n_scans[heard.file]
    whole = Scans(n_scans, tr, entry.first_scan_at + start_time(metadata, tr) - heard.onset)
    if "duration" not in entry.skip_checks:
        checks.check_duration(str(heard.file), story, whole, n_scans)
    spoken = np.array([story.timings.onsets.min(), story.timings.offsets.max() + _TAIL_SECONDS])
    first, last = whole.place_of(spoken).tolist()
    skip, stop = max(0, math.ceil(first)), min(n_scans, math.ceil(last))
    return replace(whole, n=max(0, stop - skip), start=round(whole.start + skip * tr, 6)), skip
