"""A run's confounds: named columns of fMRIPrep's table, or all of a plain matrix such as SPM's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.fmri.bids import entities
from lmfmri.data.text.files import require_content
from lmfmri.data.text.matrices import read_matrix
from lmfmri.data.text.tables import MISSING_NUMBER, read_table
from lmfmri.errors import InputError

_OUTPUT_ONLY = ("space", "res", "den", "desc", "hemi", "cohort", "extension")
# The endings that fMRIPrep has used, the latest first.
_ENDINGS = ("desc-confounds_timeseries.tsv", "desc-confounds_regressors.tsv", "bold_confounds.tsv")


def confounds_file(bold: Path) -> Path:
    """Return the table that fMRIPrep writes beside a BOLD file. All echoes share one."""
    candidates = [
        bold.with_name("_".join([*kept, ending]))
        for dropped in (_OUTPUT_ONLY, (*_OUTPUT_ONLY, "echo", "part"))
        for kept in [[f"{k}-{value}" for k, value in entities(bold).items() if k not in dropped]]
        for ending in _ENDINGS
    ]
    for path in candidates:
        require_content(path)
        if path.is_file():
            return path
    raise InputError(f"The study lists confounds, but there is no file {candidates[0]}.")


def read_confounds(
    path: Path, names: Sequence[str], n_scans: int
) -> dict[str, NDArray[np.float64]]:
    """Return the columns of these names, in which * stands for any text; or, with none, all.

    A derivative has no first value, so it takes the second.
    """
    if not names:
        matrix = np.asarray(read_matrix(path)[0], dtype=np.float64)
        _check_length(path, len(matrix), n_scans)
        if (rows := np.flatnonzero(~np.isfinite(matrix).all(axis=1))).size:
            raise InputError(f"{path}: row {rows[0] + 1} has a missing value.")
        return {str(number): column for number, column in enumerate(matrix.T)}
    plain = [name for name in names if "*" not in name]
    patterns = [name for name in names if "*" in name]
    table = read_table(path, {name: [name] for name in plain}, plain, patterns=patterns)
    _check_length(path, len(table.lines), n_scans)
    for cells in table.columns.values():
        if cells[0].lower() in MISSING_NUMBER:
            cells[0] = cells[1]
    return {name: table.numbers(name) for name in table.columns}


def _check_length(path: Path, n_rows: int, n_scans: int) -> None:
    if n_rows != n_scans:
        raise InputError(f"{path} has {n_rows} rows, but its run has {n_scans} scans.")
