"""What the two shapes of fMRI study share: the headers, sidecars and confounds of their files."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from lmfmri.data import study_checks as checks
from lmfmri.data.fmri.bids import Inheritance
from lmfmri.data.fmri.bold import inspect_bold, read_bold
from lmfmri.data.fmri.confounds import read_confounds
from lmfmri.data.fmri.recording import BoldRecording
from lmfmri.data.shapes.grids import Grid, find_grids
from lmfmri.data.study_file import StudyFile
from lmfmri.errors import InputError


@dataclass(frozen=True)
class Scanned:
    """Each BOLD file's length, sidecar and table of confounds; and each subject's grid."""

    entry: StudyFile
    n_scans: dict[Path, int]
    metadata: dict[Path, dict[str, Any]]
    tables: dict[Path, Path]
    grids: dict[str, Grid]

    def recording(self, file: Path, *, is_test: bool, skip: int = 0) -> BoldRecording:
        entry = self.entry
        confounds = None if isinstance(entry.confounds, str) else entry.confounds
        return BoldRecording(file, self.tables.get(file), confounds, entry.censor, skip, is_test)


def inspect_files(
    path: Path, entry: StudyFile, bold: dict[str, list[Path]], tables: dict[Path, Path]
) -> Scanned:
    """Read and check the header of each subject's files, and their `tables` of confounds."""
    headers = {file: inspect_bold(file) for files in bold.values() for file in files}
    spaces = {name: {file: headers[file][1] for file in files} for name, files in bold.items()}
    grids, inheritance = find_grids(path, entry, spaces), Inheritance()
    n_scans = {file: n for file, (n, _) in headers.items()}
    _check_tables(path, entry, {table: n_scans[file] for file, table in tables.items()})
    for file, (n, own) in headers.items():
        # Any other shape would fail the check of its duration if it were transposed.
        is_square = own.kind == "matrix" and n / 2 < own.size < 2 * n
        if is_square and not own.headings and "orientation" not in entry.skip_checks:
            checks.check_orientation(file, read_bold(file, np.arange(own.size)))
    metadata = {file: inheritance.sidecar(file) for file in headers}
    return Scanned(entry, n_scans, metadata, tables, grids)


def _check_tables(path: Path, entry: StudyFile, n_rows: dict[Path, int]) -> None:
    """Read every table. A name with a * may match nothing in some runs, but not in all."""
    names = () if isinstance(entry.confounds, str) else entry.confounds
    seen = set[str]()
    for table, n in n_rows.items():
        if entry.confounds:
            seen.update(map(str.lower, read_confounds(table, names, n)))
        if entry.censor:
            read_confounds(table, list(entry.censor), n)
    for name in names:
        if "*" in name and not any(fnmatchcase(column, name.lower()) for column in seen):
            raise InputError(f"{path}: no table of confounds has a column like {name}.")
