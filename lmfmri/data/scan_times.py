"""When scans were taken, from the study file and the sidecars, which must agree."""

import math
import statistics
from pathlib import Path
from typing import Any

from lmfmri.data.fmri.bold import header_tr
from lmfmri.data.study_checks import overrule
from lmfmri.data.study_file import StudyFile
from lmfmri.errors import InputError

_JITTER_SHARE = 0.05  # of the TR, by which one protocol's slice times may differ


def repetition_time(path: Path, entry: StudyFile, metadata: dict[Path, dict[str, Any]]) -> float:
    recorded = _agreed("RepetitionTime", {f: m.get("RepetitionTime") for f, m in metadata.items()})
    if entry.tr and recorded and not math.isclose(entry.tr, recorded, abs_tol=1e-3):
        raise InputError(f"{path} gives tr: {entry.tr:g}, but the sidecars give {recorded:g}.")
    tr = entry.tr or recorded
    if tr is None:
        raise InputError(f"{path} needs `tr:` in seconds, since no sidecar gives RepetitionTime.")
    if not 0.01 <= tr <= 20:
        raise InputError(f"{path}: a TR of {tr:g} is not plausible. Give it in seconds.")
    # A sidecar is the authority. Without one, nothing else would show a slip in `tr:`.
    if recorded or "header_tr" in entry.skip_checks:
        return tr
    for file in metadata:
        if (own := header_tr(file)) and not math.isclose(own, tr, rel_tol=2e-3):
            raise InputError(
                f"{path} gives tr: {tr:g}, but the header of {file} gives {own:g} s. "
                f"{overrule('header_tr')}"
            )
    return tr


def start_time(metadata: dict[Path, dict[str, Any]], tr: float) -> float:
    """Return the time within its TR at which one run's scans sample the brain."""
    starts = {file: _own_start(file, each, tr) for file, each in metadata.items()}
    return _agreed("StartTime", starts, _JITTER_SHARE * tr) or 0


def _own_start(file: Path, metadata: dict[str, Any], tr: float) -> Any:
    """Slice-time correction moves a scan to a reference time, by default the middle of the TR."""
    if not isinstance(corrected := metadata.get("SliceTimingCorrected"), bool | None):
        raise InputError(
            f"The sidecar of {file} gives SliceTimingCorrected as {corrected!r}, not as true or "
            "false."
        )
    return metadata.get("StartTime", tr / 2 if corrected else 0)


def _agreed(key: str, given: dict[Path, Any], within: float = 0) -> float | None:
    """Return the number that sidecars give, or the median, if all that give one agree."""
    values: dict[float, Path] = {}
    for file, value in given.items():
        if value is not None and not (isinstance(value, int | float) and math.isfinite(value)):
            raise InputError(f"The sidecar of {file} gives {key} as {value!r}, not as a number.")
        if value is not None:
            values[round(value, 4)] = file
    if not values:
        return None
    if max(values) - min(values) > within:
        a, b = (value for value in values if value in (min(values), max(values)))
        raise InputError(
            f"{key} is {a:g} for {values[a]} but {b:g} for {values[b]}. They must agree."
        )
    return statistics.median(values)
