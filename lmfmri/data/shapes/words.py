"""A study of EEG, MEG or ECoG, with one response to each word at each sensor and latency."""

from pathlib import Path

import numpy as np

from lmfmri.arrays import Array
from lmfmri.data import study_checks as checks
from lmfmri.data.clock import Words
from lmfmri.data.meeg import Epochs, Header, inspect_raw
from lmfmri.data.patterns import chosen_subjects, files_by_run, fill
from lmfmri.data.recording import Recording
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
from lmfmri.data.space import Space, epochs_space
from lmfmri.data.stimulus.story import Story
from lmfmri.data.study_file import RunEntry, StudyFile
from lmfmri.errors import InputError

_MAX_OUTSIDE_SHARE = 0.2  # of a run's words; with more, the two files' clocks do not agree
_MAX_SILENT_SHARE = 0.9


def load_words(path: Path, entry: StudyFile) -> Study:
    found = files_by_run(path, "meeg", entry.meeg or "")
    files = {name: list(found[name].values()) for name in chosen_subjects(path, entry, found)}
    for name, own in files.items():
        if len(own) != len(entry.runs):
            raise InputError(
                f"{path} lists {len(entry.runs)} runs, but subject {name} has {len(own)} "
                "recordings. Add what is missing, or choose others with `subjects:`."
            )
    if "run_numbers" not in entry.skip_checks:
        checks.check_run_numbers({name: list(found[name]) for name in files}, [0] * len(entry.runs))
    checks.check_test_stories(path, entry.test, [run.name for run in entry.runs])
    entries = {name: [_for_subject(run, name) for run in entry.runs] for name in files}
    distinct = dict.fromkeys(run for own in entries.values() for run in own)
    read = {run: read_story(path, entry, run) for run in distinct}
    stories = {name: [read[run] for run in own] for name, own in entries.items()}
    runs, heard = _share_runs(entry, stories)
    kin = checks.find_kin([run.story for run in runs])
    for name, numbers in heard.items():
        _check_split(path, entry, name, [runs[n] for n in numbers], [kin[n] for n in numbers])
    splits = plan_splits(entry, runs, heard, kin, pooled=False)

    headers = {name: list(map(inspect_raw, own)) for name, own in files.items()}
    spaces, participants, n_outside = _spaces(entry, headers), {}, 0
    for name, space in spaces.items():
        recordings: list[Recording] = []
        for header, story, run in zip(headers[name], stories[name], entry.runs, strict=True):
            onsets = _onsets(story) - run.first_scan_at
            n_outside += _count_outside(entry, header, onsets)
            sampling = (tuple(space.sensors), header.bad, onsets, entry.latencies)
            recordings.append(Epochs(header.file, header.parts, *sampling))
        participants[name] = Participant(recordings, splits[name], space, np.arange(space.size))
    notes = describe_stories({run.words: story for run, story in read.items()})
    marked = (f"{s} of {name}" for name, own in headers.items() for h in own for s in h.bad)
    if bad := list(dict.fromkeys(marked)):
        notes.append(f"Left out {len(bad):,} sensors that are marked as bad ({listed(bad)}).")
    if n_outside:
        notes.append(f"Left out {n_outside:,} words whose window runs off an end of its recording.")
    regressors = read_regressors(path, entry, runs)
    return Study(path, entry, runs, participants, notes, regressors=regressors)


def _for_subject(run: RunEntry, subject: str) -> RunEntry:
    words, text = (each and fill(each, {"subject": subject}) for each in (run.words, run.text))
    return run.model_copy(update={"words": words, "text": text})


def _onsets(story: Story) -> Array:
    return story.timings.onsets[story.timings.is_word]


def _share_runs(
    entry: StudyFile, stories: dict[str, list[Story]]
) -> tuple[list[Run], dict[str, list[int]]]:
    """Recordings of the same words share a run, and so a design, whatever their onsets."""
    alike: dict[tuple[str, tuple[str, ...]], list[Story]] = {}
    names, heard = dict[object, str](), dict[str, list[int]]()
    for subject, own in stories.items():
        for run, story in zip(entry.runs, own, strict=True):
            alike.setdefault(words := (story.text, tuple(story.timings.labels)), []).append(story)
            names.setdefault(words, run.name)
            heard.setdefault(subject, []).append(list(alike).index(words))
    runs = []
    for words, each in alike.items():
        steps = np.min([np.diff(_onsets(story)) for story in each], axis=0).clip(min=0)
        clock = Words((0.0, *np.cumsum(steps).tolist()), entry.window)
        runs.append(Run(each[0], clock, names[words]))
    return runs, heard


def _check_split(
    path: Path, entry: StudyFile, subject: str, runs: list[Run], kin: list[int]
) -> None:
    """Refuse versions of one story that could not be kept on one side of a split."""
    pairs = list(zip(runs, kin, strict=True))
    training = {run.story.key: own for run, own in pairs if run.name not in entry.test}
    tested, stories = {own for run, own in pairs if run.name in entry.test}, set(training.values())
    if (
        not stories
        or tested & stories
        or (needs_blocks(len(stories)) and len(training) > len(stories))
    ):
        raise InputError(
            f"{path}: subject {subject} has runs with mostly the same words, which would lie on "
            "both sides of a split. Keep one of them."
        )


def _spaces(entry: StudyFile, headers: dict[str, list[Header]]) -> dict[str, Space]:
    """Sensors are matched by name, so their order may differ."""
    spaces, first = {}, next(iter(headers.values()))[0]
    for name, own in headers.items():
        first = own[0] if entry.space == "subject" else first
        for header in own:
            if differing := sorted(header.sensors.keys() ^ first.sensors.keys()):
                remedy = (
                    "" if first is own[0] else " If each subject has its own, set `space: subject`."
                )
                raise InputError(
                    f"{header.file} and {first.file} differ in the sensors "
                    f"{listed(differing)}.{remedy}"
                )
        spaces[name] = epochs_space(first.sensors, entry.latencies)
    return spaces


def _count_outside(entry: StudyFile, header: Header, onsets: Array) -> int:
    """Count the words whose window is not all recorded, and refuse clocks that cannot agree."""
    start, end = entry.latencies[0], entry.latencies[-1]
    n_outside = int(((onsets + start < 0) | (onsets + end > header.seconds)).sum())
    is_brief = np.ptp(onsets) < (1 - _MAX_SILENT_SHARE) * header.seconds
    if "duration" not in entry.skip_checks and (
        is_brief or n_outside > _MAX_OUTSIDE_SHARE * len(onsets)
    ):
        raise InputError(
            f"{header.file} lasts {header.seconds:g} s, but its words lie from {onsets.min():g} to "
            f"{onsets.max():g} s. Check the files, first_scan_at, and that times are in seconds. "
            f"{checks.overrule('duration')}"
        )
    return n_outside
