"""A study with its files found, read and checked against each other."""

import math
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from lmfmri.arrays import Indices
from lmfmri.data import study_checks as checks
from lmfmri.data.clock import Clock, Scans
from lmfmri.data.fmri.bids import Inheritance
from lmfmri.data.fmri.bold import inspect_bold, read_bold, read_labels
from lmfmri.data.fmri.confounds import read_confounds
from lmfmri.data.fmri.resampling import space_at
from lmfmri.data.scan_times import repetition_time, start_time
from lmfmri.data.space import Space
from lmfmri.data.stimulus.features import Features, find_features, read_runs
from lmfmri.data.stimulus.story import SENTENCE_PAUSE_SECONDS, Story, make_story
from lmfmri.data.stimulus.timings import read_timings
from lmfmri.data.study_file import (
    RunEntry,
    StudyFile,
    find_bold,
    find_confounds,
    locate,
    read_study_file,
)
from lmfmri.encoding.splits import Fold, Splits
from lmfmri.errors import InputError

MIN_FOLD_SCANS = 10


@dataclass(frozen=True)
class Run:
    """One story, and the times at which the responses to it were measured."""

    story: Story
    clock: Clock


@dataclass(frozen=True)
class Study:
    """Runs, and the files of the subjects who heard them.

    Attributes
    ----------
    channels : the places in `space` that are analysed; `masked` if the study file chose them.
    regions : places in `space`, by name.
    regressors : the user's own nuisance regressors, by name and run.
    confounds : the columns of each subject's `confound_files` to use; with no names, all.
    notes : what the user should be told.
    """

    path: Path
    runs: list[Run]
    splits: Splits
    bold: dict[str, list[Path]]
    space: Space
    channels: Indices
    masked: bool
    resample: float | None
    confounds: tuple[str, ...]
    regions: dict[str, Indices]
    simulated: bool
    notes: list[str]
    language: str
    regressors: dict[str, list[Features]]
    confound_files: dict[str, list[Path]]

    @property
    def tr(self) -> float:
        return self.runs[0].clock.tr


def load_study(path: Path) -> Study:
    """Read `study.yaml` (or a folder's), and check every BOLD file's header against its timings."""
    path = path / "study.yaml" if path.is_dir() else path
    entry = read_study_file(path)
    for run_entry in entry.runs:
        locate(path, run_entry.words)
    found = find_bold(path, entry)
    bold = {subject: list(files.values()) for subject, files in found.by_subject.items()}
    run_entries, skipped = found.runs, entry.skip_checks
    stories = [_read_story(path, entry, run) for run in run_entries]
    checks.check_runs_differ(path, stories)
    headers = {file: inspect_bold(file) for files in bold.values() for file in files}
    space, channels = _common_space(
        path, entry, {file: space for file, (_, space) in headers.items()}
    )
    inheritance = Inheritance()
    metadata = {file: inheritance.sidecar(file) for file in headers}
    tr = repetition_time(path, entry, metadata)
    confounds = () if isinstance(entry.confounds, str) else entry.confounds
    confound_files = find_confounds(path, entry, found.by_subject)
    n_rows = {
        table: headers[file][0]
        for subject, tables in confound_files.items()
        for file, table in zip(bold[subject], tables, strict=True)
    }
    _check_confounds(path, confounds, n_rows)
    for file, (n_scans, own) in headers.items():
        # Any other shape would fail the check of its duration if it were transposed.
        is_square = own.kind == "matrix" and n_scans / 2 < own.size < 2 * n_scans
        if is_square and not own.headings and "orientation" not in skipped:
            checks.check_orientation(file, read_bold(file, np.arange(own.size)))

    runs, notes = [], list(found.notes)
    for index, (run_entry, story) in enumerate(zip(run_entries, stories, strict=True)):
        files = {subject: files[index] for subject, files in bold.items()}
        name = f"Run {index + 1} ({run_entry.words})"
        lengths = {subject: headers[file][0] for subject, file in files.items()}
        delay = start_time({file: metadata[file] for file in files.values()}, tr)
        clock = Scans(_common_length(name, run_entry, lengths), tr, run_entry.first_scan_at + delay)
        if "duration" not in skipped:
            checks.check_duration(name, story, clock, min(lengths.values()))
        notes += [f"{name}: {text}" for text in _describe_story(story)]
        runs.append(Run(story, clock))
    if "run_numbers" not in skipped:
        names = {subject: list(files) for subject, files in found.by_subject.items()}
        # Where `scans` trims the runs, their lengths say nothing of which story they are.
        checks.check_run_numbers(
            names, [0 if e.scans else r.clock.n for e, r in zip(run_entries, runs, strict=True)]
        )
    if not all(story.punctuated for story in stories):
        notes.append(
            f"The words have no punctuation, so a pause of {SENTENCE_PAUSE_SECONDS} s ends a "
            "sentence. Give a run its `text:` to use real sentences."
        )
    folds = _cut_folds(entry, runs, tr)
    if "repeats" not in skipped:
        heard = [_tokens_heard(runs[fold.run], fold) for fold in folds]
        checks.check_folds_differ(list(map(str, folds)), heard)
    regressors = {
        name: read_runs(
            find_features(str(path.parent / Path(files).expanduser())),
            [story.timings for story in stories],
        )
        for name, files in entry.regressors.items()
    }
    return Study(
        path,
        runs,
        Splits(folds, [run.clock.n for run in runs]),
        bold,
        space,
        channels,
        masked=entry.mask is not None,
        resample=entry.resample,
        confounds=confounds,
        regions=_read_regions(path, entry, space),
        simulated=entry.simulated,
        notes=notes,
        language=entry.language,
        regressors=regressors,
        confound_files=confound_files,
    )


def _read_story(path: Path, entry: StudyFile, run: RunEntry) -> Story:
    words = locate(path, run.words)
    timings = read_timings(words, tier=run.tier, section=run.section, pauses=entry.pauses)
    transcript = None if run.text is None else locate(path, run.text)
    return make_story(timings, transcript, lowercase=entry.lowercase, language=entry.language)


def _check_confounds(path: Path, names: tuple[str, ...], n_rows: dict[Path, int]) -> None:
    """Read every table. A name with a * may match nothing in some runs, but not in all."""
    seen = {c.lower() for table, n in n_rows.items() for c in read_confounds(table, names, n)}
    for name in names:
        if "*" in name and not any(fnmatchcase(column, name.lower()) for column in seen):
            raise InputError(f"{path}: no table of confounds has a column like {name}.")


def _common_space(path: Path, entry: StudyFile, spaces: dict[Path, Space]) -> tuple[Space, Indices]:
    checks.check_headings(spaces)
    reference, space = next(iter(spaces.items()))
    mask = None if entry.mask is None else locate(path, entry.mask)
    if mask is not None:
        reference, space = mask, read_labels(mask)[1]
    if entry.resample is not None:
        if space.affine is None or any(other.kind != "volume" for other in spaces.values()):
            raise InputError(f"{path}: only NIfTI volumes can be resampled.")
        # A mask of the right voxel size gives the grid.
        if not np.allclose(np.linalg.norm(space.affine[:3, :3], axis=0), entry.resample, atol=1e-3):
            space = space_at(space, entry.resample)
    for file, other in spaces.items():
        if entry.resample is None and not space.matches(other):
            volumes = space.kind == other.kind == "volume"
            remedy = " If they share a space, set `resample:`." if volumes else ""
            raise InputError(f"{file} has {other}, but {reference} has {space}.{remedy}")
    if mask is None:
        return space, np.arange(space.size)
    return space, np.flatnonzero(read_labels(mask, space)[0])


def _read_regions(path: Path, entry: StudyFile, space: Space) -> dict[str, Indices]:
    regions = {
        name: np.flatnonzero(read_labels(locate(path, file), space)[0])
        for name, file in entry.regions.items()
    }
    if entry.atlas is not None:
        labels = read_labels(locate(path, entry.atlas), space)[0]
        for label in np.unique(labels[labels != 0]).tolist():
            name = entry.atlas_names.get(label, f"label {label}")
            regions[name] = np.union1d(
                regions.get(name, labels[:0]), np.flatnonzero(labels == label)
            )
    return regions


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


def _describe_story(story: Story) -> list[str]:
    notes = list(story.timings.notes)
    if unknown := len(story.timings.unknown):
        notes.append(
            f"{unknown} intervals are marked as unknown speech, and are left out. A transcript "
            "that has their words would name them."
        )
    if story.mismatches:
        examples = ", ".join(
            f"{timed[:30]!r} for {text[:30]!r}" for timed, text in story.mismatches[:3]
        )
        notes.append(
            f"The timed words differ from the transcript in {len(story.mismatches)} places "
            f"({examples}); models read the timed words."
        )
    return notes


def _tokens_heard(run: Run, fold: Fold) -> list[str]:
    scans = run.clock.place_of(run.story.timings.offsets)
    spans = run.story.spans[(scans >= fold.start) & (scans < fold.stop)]
    return [run.story.text[start:stop] for start, stop in spans]


def _cut_folds(entry: StudyFile, runs: list[Run], tr: float) -> list[Fold]:
    """Take runs as folds or, with fewer than three, contiguous blocks that end in a gap."""
    folds = [Fold(index, 0, run.clock.n) for index, run in enumerate(runs)]
    if len(runs) < 3:
        gap, per_run = math.ceil(entry.gap / tr - 1e-9), math.ceil(entry.blocks / len(runs))
        folds = [
            Fold(fold.run, int(block[0]), int(block[-1]) + 1 - gap)
            for fold in folds
            for block in np.array_split(np.arange(fold.stop), min(per_run, fold.stop))
        ]
    for fold in folds:
        run, place = runs[fold.run], str(fold)
        if fold.stop - fold.start < MIN_FOLD_SCANS:
            raise InputError(
                f"{place}: a fold needs {MIN_FOLD_SCANS} scans. A study with fewer than three "
                "runs is cut into blocks; lower `blocks:` or `gap:`."
            )
        heard = run.clock.place_of(run.story.timings.offsets)
        if not ((heard >= fold.start) & (heard < fold.stop - 1)).any():
            raise InputError(f"{place}: no word is heard in this fold. Check first_scan_at.")
    return folds
