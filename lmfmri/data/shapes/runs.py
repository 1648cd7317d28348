"""An fMRI study in which every subject heard the same runs."""

from collections import Counter
from pathlib import Path

from lmfmri.data import study_checks as checks
from lmfmri.data.bold_files import find_bold, find_confounds
from lmfmri.data.clock import Scans
from lmfmri.data.recording import Recording
from lmfmri.data.scan_times import repetition_time, start_time
from lmfmri.data.shapes.common import (
    Participant,
    Run,
    Study,
    describe_stories,
    read_regressors,
    read_story,
)
from lmfmri.data.shapes.folds import plan_splits
from lmfmri.data.shapes.grids import read_regions
from lmfmri.data.shapes.scanned import inspect_files
from lmfmri.data.study_file import RunEntry, StudyFile, locate
from lmfmri.errors import InputError


def load_runs(path: Path, entry: StudyFile) -> Study:
    for run_entry in entry.runs:
        locate(path, run_entry.words)
    found, skipped = find_bold(path, entry), entry.skip_checks
    bold = {subject: list(files.values()) for subject, files in found.by_subject.items()}
    stories = [read_story(path, entry, run) for run in found.runs]
    checks.check_runs_differ(path, stories)
    checks.check_test_stories(path, entry.test, [run.name for run in found.runs])
    scanned = inspect_files(path, entry, bold, find_confounds(path, entry, found.by_subject))
    tr = repetition_time(path, entry, scanned.metadata)

    runs, titles = [], [f"Run {n} ({run.words})" for n, run in enumerate(found.runs, 1)]
    for index, (title, run_entry, story) in enumerate(
        zip(titles, found.runs, stories, strict=True)
    ):
        files = {subject: files[index] for subject, files in bold.items()}
        lengths = {subject: scanned.n_scans[file] for subject, file in files.items()}
        delay = start_time({file: scanned.metadata[file] for file in files.values()}, tr)
        n_scans = _common_length(title, run_entry, lengths)
        clock = Scans(n_scans, tr, run_entry.first_scan_at + delay)
        if "duration" not in skipped:
            checks.check_duration(title, story, clock, min(lengths.values()))
        runs.append(Run(story, clock, run_entry.name))
    if "run_numbers" not in skipped:
        names = {subject: list(files) for subject, files in found.by_subject.items()}
        # Where `scans` trims the runs, their lengths say nothing of which story they are.
        checks.check_run_numbers(
            names, [0 if e.scans else r.clock.n for e, r in zip(found.runs, runs, strict=True)]
        )

    each_run = list(range(len(runs)))
    splits = plan_splits(entry, runs, dict.fromkeys(bold, each_run), each_run, pooled=False)
    participants = {}
    for name, own in bold.items():
        recordings: list[Recording] = [
            scanned.recording(file, is_test=run.name in entry.test)
            for file, run in zip(own, runs, strict=True)
        ]
        participants[name] = Participant(recordings, splits[name], *scanned.grids[name])
    notes = [*found.notes, *describe_stories(dict(zip(titles, stories, strict=True)))]
    regions = read_regions(path, entry, next(iter(scanned.grids.values()))[0])
    return Study(
        path, entry, runs, participants, notes, regions, read_regressors(path, entry, runs)
    )


def _common_length(name: str, entry: RunEntry, lengths: dict[str, int]) -> int:
    expected = entry.scans or Counter(lengths.values()).most_common(1)[0][0]
    for subject, length in lengths.items():
        if entry.scans and length < expected:
            raise InputError(f"{name}: subject {subject} has {length} scans, not {expected}.")
        if not entry.scans and length != expected:
            usual = next(other for other, n in lengths.items() if n == expected)
            raise InputError(
                f"{name}: subject {subject} has {length} scans, but subject {usual} has "
                f"{expected}. If the runs start together, `scans: {min(lengths.values())}` "
                "under this run trims their ends."
            )
    return expected
