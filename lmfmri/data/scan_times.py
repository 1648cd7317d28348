"""When scans were taken, from the study file and the sidecars, which must agree."""

import math
from pathlib import Path
from typing import Any

from lmfmri.data.study_file import StudyFile
from lmfmri.errors import InputError


def repetition_time(path: Path, entry: StudyFile, metadata: dict[Path, dict[str, Any]]) -> float:
    recorded = _agreed("RepetitionTime", {f: m.get("RepetitionTime") for f, m in metadata.items()})
    if entry.tr and recorded and not math.isclose(entry.tr, recorded, abs_tol=1e-3):
        raise InputError(f"{path} gives tr: {entry.tr:g}, but the sidecars give {recorded:g}.")
    tr = entry.tr or recorded
    if tr is None:
        raise InputError(f"{path} needs `tr:` in seconds, since no sidecar gives RepetitionTime.")
    if not 0.01 <= tr <= 20:
        raise InputError(f"{path}: a TR of {tr:g} is not plausible. Give it in seconds.")
    return tr


def start_time(metadata: dict[Path, dict[str, Any]], tr: float) -> float:
    """Return the time within its TR at which one run's scans sample the brain."""
    return _agreed("StartTime", {f: _own_start(f, each, tr) for f, each in metadata.items()}) or 0


def _own_start(file: Path, metadata: dict[str, Any], tr: float) -> Any:
    """Slice-time correction moves a scan to a reference time, by default the middle of the TR."""
    if not isinstance(corrected := metadata.get("SliceTimingCorrected"), bool | None):
        raise InputError(
            f"The sidecar of {file} gives SliceTimingCorrected as {corrected!r}, not as true or "
            "false."
        )
    return metadata.get("StartTime", tr / 2 if corrected else 0)


def _agreed(key: str, given: dict[Path, Any]) -> float | None:
    """Return the number that sidecars give, if all that give one agree."""
    values: dict[float, Path] = {}
    for file, value in given.items():
        if value is not None and not (isinstance(value, int | float) and math.isfinite(value)):
            raise InputError(f"The sidecar of {file} gives {key} as {value!r}, not as a number.")
        if value is not None:
            values[round(value, 4)] = file
    if len(values) > 1:
        (a, first), (b, second) = list(values.items())[:2]
        raise InputError(f"{key} is {a:g} for {first} but {b:g} for {second}. They must agree.")
    return next(iter(values), None)
