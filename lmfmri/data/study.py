"""A study with its files found, read and checked against each other."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.bold import Grid, inspect_bold, read_mask
from lmfmri.data.story import SENTENCE_PAUSE_SECONDS, Story, make_story, phrases, plain_words
from lmfmri.data.study_file import RunEntry, StudyFile, find_bold, locate, read_study_file
from lmfmri.data.tables import read_text
from lmfmri.data.timings import read_timings
from lmfmri.errors import InputError

_MIN_FOLD_SCANS = 10
# Runs are often trimmed by a few scans, or go on after the story. Beyond these margins a wrong
# file, TR or unit of time is the likelier cause.
_MAX_UNSCANNED_SECONDS = 30.0
_MAX_SILENT_SECONDS, _MAX_SILENT_SHARE = 60.0, 0.25


@dataclass(frozen=True)
class Run:
    """`first_scan_at` is the stimulus time, in seconds, at which scan 0 samples the brain."""

    story: Story
    n_scans: int
    first_scan_at: float


@dataclass(frozen=True)
class Fold:
    """The scans `start:stop` of a run: the unit that cross-validation leaves out."""

    run: int
    start: int
    stop: int


@dataclass(frozen=True)
class Study:
    """`channels` are the indices into `grid` that are analysed; `notes` are for the user."""

    path: Path
    tr: float
    runs: list[Run]
    folds: list[Fold]
    bold: dict[str, list[Path]]
    grid: Grid
    channels: NDArray[np.int64]
    simulated: bool
    notes: list[str]


def load_study(path: Path) -> Study:
    """Read `study.yaml` and all timings, and check every BOLD file's header against them."""
    entry = read_study_file(path)
    stories = [_read_story(path, entry, run) for run in entry.runs]
    _refuse_repeated_stories(path, stories)
    bold = find_bold(path, entry)
    headers = {file: inspect_bold(file) for files in bold.values() for file in files}
    grid, channels = _common_grid(path, entry, {file: grid for file, (_, grid) in headers.items()})
    tr = _repetition_time(path, entry, list(headers))

    runs, notes = [], []
    for index, (run_entry, story) in enumerate(zip(entry.runs, stories, strict=True)):
        files = {subject: files[index] for subject, files in bold.items()}
        name = f"Run {index + 1} ({run_entry.words})"
        lengths = {subject: headers[file][0] for subject, file in files.items()}
        delay = _sidecar_value(list(files.values()), "StartTime", default=0.0) or 0.0
        run = Run(story, _common_length(name, run_entry, lengths), run_entry.first_scan_at + delay)
        notes += _check_duration(name, run, tr, trusted=run_entry.scans is not None)
        notes += _describe_mismatches(name, story)
        runs.append(run)
    if not all(story.punctuated for story in stories):
        notes.append(
            f"The words have no punctuation, so a pause of {SENTENCE_PAUSE_SECONDS} s ends a "
            "sentence. Give a run its `text:` to use real sentences."
        )
    folds = _cut_folds(entry, runs, tr)
    return Study(path, tr, runs, folds, bold, grid, channels, entry.simulated, notes)


def _read_story(path: Path, entry: StudyFile, run: RunEntry) -> Story:
    words = locate(path, run.words)
    timings = read_timings(words, tier=run.tier, section=run.section, pauses=entry.pauses)
    transcript = None if run.text is None else locate(path, run.text)
    return make_story(timings, transcript, lowercase=entry.lowercase)


def _refuse_repeated_stories(path: Path, stories: list[Story]) -> None:
    contents = [phrases(plain_words(story.text)) for story in stories]
    for (i, a), (j, b) in combinations(enumerate(contents), 2):
        if stories[i].key == stories[j].key or len(a & b) > max(20, min(len(a), len(b)) / 2):
            raise InputError(
                f"{path}: runs {i + 1} and {j + 1} have the same words, so each would be tested "
                "on a model trained on its own text. Keep one, or average their BOLD."
            )


def _common_grid(
    path: Path, entry: StudyFile, grids: dict[Path, Grid]
) -> tuple[Grid, NDArray[np.int64]]:
    reference, grid = next(iter(grids.items()))
    channels = np.arange(math.prod(grid.shape))
    if entry.mask is not None:
        reference = locate(path, entry.mask)
        channels, grid = read_mask(reference)
    for file, other in grids.items():
        if not grid.matches(other):
            raise InputError(f"{file} has {other}, but {reference} has {grid}. They must agree.")
    return grid, channels


def _sidecar_value(files: list[Path], key: str, default: float | None = None) -> float | None:
    """Return the value that the JSON files beside the BOLD files give, if they all agree."""
    values: dict[float, Path] = {}
    for file in files:
        sidecar = file.with_name(re.sub(r"\.\w+(\.gz)?$", "", file.name) + ".json")
        try:
            content = json.loads(read_text(sidecar)) if sidecar.is_file() else {}
            if (value := content.get(key, default)) is not None:
                values[round(float(value), 4)] = sidecar
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{sidecar} does not give {key} as a JSON number: {error}") from None
    if len(values) > 1:
        (a, first), (b, second) = list(values.items())[:2]
        raise InputError(f"{key} is {a:g} in {first} but {b:g} in {second}. They must agree.")
    return next(iter(values), None)


def _repetition_time(path: Path, entry: StudyFile, files: list[Path]) -> float:
    recorded = _sidecar_value(files, "RepetitionTime")
    if entry.tr and recorded and not math.isclose(entry.tr, recorded, abs_tol=1e-3):
        raise InputError(f"{path} gives tr: {entry.tr:g}, but the sidecars give {recorded:g}.")
    tr = entry.tr or recorded
    if tr is None:
        raise InputError(f"{path} needs `tr:` in seconds, since no sidecar gives RepetitionTime.")
    if not 0.01 <= tr <= 20:
        raise InputError(f"{path}: a TR of {tr:g} is not plausible. Give it in seconds.")
    return tr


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


def _check_duration(name: str, run: Run, tr: float, *, trusted: bool) -> list[str]:
    timings, end = run.story.timings, run.first_scan_at + run.n_scans * tr
    last = timings.offsets.max()
    silent = max(_MAX_SILENT_SECONDS, _MAX_SILENT_SHARE * run.n_scans * tr)
    if not trusted and not -_MAX_UNSCANNED_SECONDS <= end - last <= silent:
        raise InputError(
            f"{name}: its {run.n_scans} scans of {tr:g} s end at {end:g} s, but its words end at "
            f"{last:g} s. Check the files, tr, first_scan_at, and that times are in seconds. "
            f"If all is as meant, write `scans: {run.n_scans}` under this run."
        )
    late = int((timings.onsets > end).sum())
    note = f"{name}: {late} words start after the last scan ends. Is first_scan_at right?"
    return [note] if late else []


def _describe_mismatches(name: str, story: Story) -> list[str]:
    if not story.mismatches:
        return []
    examples = ", ".join(
        f"{timed[:30]!r} for {text[:30]!r}" for timed, text in story.mismatches[:3]
    )
    return [
        f"{name}: the timed words differ from the transcript in {len(story.mismatches)} places "
        f"({examples}); models read the timed words."
    ]


def _cut_folds(entry: StudyFile, runs: list[Run], tr: float) -> list[Fold]:
    """Take runs as folds or, with fewer than three, contiguous blocks that end in a gap."""
    folds = [Fold(index, 0, run.n_scans) for index, run in enumerate(runs)]
    if len(runs) < 3:
        gap, per_run = math.ceil(entry.gap / tr - 1e-9), math.ceil(entry.blocks / len(runs))
        folds = [
            Fold(fold.run, int(block[0]), int(block[-1]) + 1 - gap)
            for fold in folds
            for block in np.array_split(np.arange(fold.stop), min(per_run, fold.stop))
        ]
    for fold in folds:
        run, place = runs[fold.run], f"Run {fold.run + 1}, scans {fold.start} to {fold.stop}"
        if fold.stop - fold.start < _MIN_FOLD_SCANS:
            raise InputError(
                f"{place}: a fold needs {_MIN_FOLD_SCANS} scans. A study with fewer than three "
                "runs is cut into blocks; lower `blocks:` or `gap:`."
            )
        heard = (run.story.timings.offsets - run.first_scan_at) / tr
        if not ((heard >= fold.start) & (heard < fold.stop - 1)).any():
            raise InputError(f"{place}: no word is heard in this fold. Check first_scan_at.")
    return folds
