"""Finding the BOLD files and confounds of a study in which all subjects heard the same runs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lmfmri.data.fmri.bids import Inheritance, find_bids
from lmfmri.data.fmri.confounds import confounds_file
from lmfmri.data.patterns import files_by_run
from lmfmri.data.stimulus.timings import read_timings
from lmfmri.data.study_file import RunEntry, StudyFile
from lmfmri.errors import InputError


@dataclass(frozen=True)
class BoldFiles:
    """The BOLD files that a study names.

    `by_subject` has each one's files in order, under the names of their recordings.
    """

    by_subject: dict[str, dict[str, Path]]
    runs: list[RunEntry]
    notes: list[str]


def find_bold(study: Path, entry: StudyFile) -> BoldFiles:
    """Return each subject's files, and the runs that they pair with."""
    if entry.bids is not None:
        found, notes = find_bids(study.parent / Path(entry.bids).expanduser(), entry.entities)
    else:
        found, notes = files_by_run(study, "bold", entry.bold or ""), []
    names = [
        name.removeprefix("sub-") if name not in found else name
        for name in entry.subjects or sorted(found)
    ]
    files = {name: found.get(name, {}) for name in names}
    runs = list(entry.runs) or _runs_from_events(study, files)
    for subject, each in files.items():
        if len(each) != len(runs):
            raise InputError(
                f"{study} lists {len(runs)} runs, but subject {subject} has {len(each)} BOLD "
                "files. Add what is missing, choose others with `subjects:`, or give `words:` to "
                "find each subject's own stories."
            )
    return BoldFiles(files, runs, [] if entry.subjects else notes)


def find_confounds(
    study: Path, entry: StudyFile, bold: dict[str, dict[str, Path]]
) -> dict[Path, Path]:
    """Return each BOLD file's table of confounds, if the study needs those."""
    if not isinstance(entry.confounds, str):
        wanted = bold if entry.confounds or entry.censor else {}
        return {file: confounds_file(file) for own in wanted.values() for file in own.values()}
    found, tables = files_by_run(study, "confounds", entry.confounds), dict[Path, Path]()
    for name, files in bold.items():
        own = found.get(name, {})
        if len(own) != len(files) or (entry.bold and len(own) > 1 and list(own) != list(files)):
            raise InputError(
                f"{study}: subject {name} has the runs {', '.join(files)}, but confounds for "
                f"{', '.join(own) or 'none'}."
            )
        tables |= zip(files.values(), own.values(), strict=True)
    return tables


def _runs_from_events(study: Path, files: dict[str, dict[str, Path]]) -> list[RunEntry]:
    """Take word timings from BIDS events files, which must be the same for every subject."""
    runs, inheritance = [], Inheritance()
    for recordings in zip(*(own.values() for own in files.values()), strict=False):
        tables = [inheritance.files(file, "events.tsv")[-1:] for file in recordings]
        if not all(tables):
            raise InputError(
                f"{recordings[tables.index([])]} has no events.tsv. List the word timings under "
                f"`runs:` in {study}."
            )
        first = read_timings(tables[0][0])
        for (table,) in tables:
            other = read_timings(table)
            if other.labels != first.labels or not np.allclose(
                other.offsets, first.offsets, 0, 0.05
            ):
                raise InputError(
                    f"{table} differs from {tables[0][0]}. If subjects have their own stories, "
                    "give `words:`."
                )
        runs.append(RunEntry(words=str(tables[0][0])))
    return runs
