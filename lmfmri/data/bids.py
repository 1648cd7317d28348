"""BIDS and fMRIPrep folders: their BOLD files, sidecars, confounds and events."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.tables import MISSING_NUMBER, read_table, read_text
from lmfmri.errors import InputError

_BOLD = re.compile(r"sub-[^_]+_(.*_)?bold\.(nii|nii\.gz|func\.gii|dtseries\.nii)")
# These tell recordings apart. Every other entity tells apart versions of one recording.
_RECORDING = ("sub", "ses", "run")
_OUTPUT_ONLY = ("space", "res", "den", "desc", "hemi", "cohort", "extension")


def entities(path: Path) -> dict[str, str]:
    """Return the key-value parts of a file's name, and its extension."""
    stem, _, extension = path.name.partition(".")
    return dict(re.findall(r"([a-z]+)-([^_]+)", stem)) | {"extension": extension}


def find_bids(folder: Path, chosen: Mapping[str, str]) -> dict[str, list[Path]]:
    """Return each subject's files, by session and then run number."""
    if not folder.is_dir():
        raise InputError(f"The BIDS folder {folder} does not exist.")
    found = {
        file.absolute(): entities(file)
        for pattern in ("sub-*/func/*", "sub-*/ses-*/func/*")
        for file in folder.glob(pattern)
        if _BOLD.fullmatch(file.name)
    }
    files = {f: e for f, e in found.items() if chosen.items() <= e.items()}
    if "hemi" not in chosen:  # read together with the left one
        files = {f: e for f, e in files.items() if e.get("hemi") != "R"}
    if not files:
        detail = f" with {dict(chosen)}" if found else ""
        raise InputError(f"{folder} has no sub-*/func/*_bold files{detail}.")
    for key in sorted({key for each in files.values() for key in each} - set(_RECORDING)):
        if len(values := {each[key] for each in files.values() if key in each}) > 1:
            raise InputError(
                f"{folder} has BOLD files of more than one {key}: {', '.join(sorted(values))}. "
                f"Choose in study.yaml, as with `entities: {{{key}: {min(values)}}}`."
            )
    by_subject: dict[str, list[Path]] = defaultdict(list)
    for file in sorted(files, key=lambda file: _order(files[file])):
        if any(
            _order(files[file]) == _order(files[other]) for other in by_subject[files[file]["sub"]]
        ):
            raise InputError(f"{file} is a second version of one run. Choose with `entities:`.")
        by_subject[files[file]["sub"]].append(file)
    return dict(by_subject)


def _order(parts: Mapping[str, str]) -> list[str]:
    return [re.sub(r"\d+", lambda n: n[0].zfill(12), parts.get(key, "")) for key in _RECORDING]


def inherited(bold: Path, ending: str) -> list[Path]:
    """Return the files with that ending that apply to a BOLD file, the most specific last."""
    own, found = entities(bold).items(), list[Path]()
    for folder in bold.parents[:4]:
        fitting = [
            file
            for file in folder.glob(f"*{ending}")
            if (parts := entities(file)).items() - {("extension", parts["extension"])} <= own
            and re.fullmatch(r"([a-z]+-[^_]+_)*", file.name.removesuffix(ending))
        ]
        found = sorted(fitting, key=lambda file: len(entities(file))) + found
        if not re.fullmatch(r"func|(sub|ses)-.*", folder.name):
            break
    return found


def sidecar(bold: Path) -> dict[str, Any]:
    """Return the metadata of a BOLD file: what it inherits, then the JSON file of its own name."""
    own = bold.with_name(re.sub(r"(\.(func|dtseries))?\.\w+(\.gz)?$", "", bold.name) + ".json")
    metadata: dict[str, Any] = {}
    for file in [*inherited(bold, "bold.json"), *filter(Path.is_file, [own])]:
        try:
            metadata |= json.loads(read_text(file))
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} is not a JSON object: {error}") from None
    return metadata


def confounds_file(bold: Path) -> Path:
    """Return the table that fMRIPrep writes beside a BOLD file."""
    kept = [f"{key}-{value}" for key, value in entities(bold).items() if key not in _OUTPUT_ONLY]
    return bold.with_name("_".join([*kept, "desc-confounds_timeseries.tsv"]))


def read_confounds(path: Path, names: Sequence[str], n_scans: int) -> NDArray[np.float64]:
    """Return (scans, confounds). A derivative has no first value, so it takes the second."""
    if not path.is_file():
        raise InputError(f"The study lists confounds, but there is no file {path}.")
    table = read_table(path, {name: [name] for name in names}, names)
    if len(table.lines) != n_scans:
        raise InputError(f"{path} has {len(table.lines)} rows, but its run has {n_scans} scans.")
    for cells in table.columns.values():
        if cells[0].lower() in MISSING_NUMBER:
            cells[0] = cells[1]
    return np.column_stack([table.numbers(name) for name in names])
