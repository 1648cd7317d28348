"""BIDS and fMRIPrep folders: their BOLD files, and the sidecars and events that apply to each."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lmfmri.data.text.files import read_text
from lmfmri.errors import InputError

type Entities = dict[str, str]
type Choice = Mapping[str, str | tuple[str, ...]]  # by entity: a value, or several in story order

# Before version 1.2, fMRIPrep wrote sub-01_task-story_bold_space-MNI_preproc.nii.gz.
_BOLD = re.compile(
    r"sub-[^_]+_(.*_)?(bold|bold_space-[^_]+_preproc)\.(nii|nii\.gz|func\.gii|dtseries\.nii)"
)
# These tell recordings apart. Every other entity tells apart versions of one recording.
_RECORDING = ("sub", "ses", "run")
_MAX_NAMED = 10


def entities(path: Path) -> Entities:
    """Return the key-value parts of a file's name, and its extension."""
    stem, _, extension = path.name.partition(".")
    return dict(re.findall(r"([a-z]+)-([^_]+)", stem)) | {"extension": extension}


def find_bids(
    folder: Path, chosen: Choice, *, any_task: bool = False
) -> tuple[dict[str, dict[str, Path]], list[str]]:
    """Return each subject's files in order, by the name of their recording; and notes."""
    if not folder.is_dir():
        raise InputError(f"The BIDS folder {folder} does not exist.")
    found = {
        file.absolute(): entities(file)
        for pattern in ("sub-*/func/*", "sub-*/ses-*/func/*")
        for file in folder.glob(pattern)
        if _BOLD.fullmatch(file.name)
    }
    wanted = {key: [_plain(key, v) for v in _several(values)] for key, values in chosen.items()}
    files = {
        file: parts
        for file, parts in found.items()
        if all(_value(parts, key) in values for key, values in wanted.items())
    }
    if "hemi" not in chosen:  # read together with the left one
        files = {f: e for f, e in files.items() if e.get("hemi") != "R"}
    if combined := {f: e for f, e in files.items() if "echo" not in e}:
        files = combined  # fMRIPrep may write each echo beside their combination
    if not files:
        detail = f" with {dict(chosen)}" if found else ""
        raise InputError(f"{folder} has no sub-*/func/*_bold files{detail}.")
    listed = [key for key, values in wanted.items() if len(values) > 1]
    naming = [*listed, "task"] if any_task else listed
    _refuse_versions(folder, list(files.values()), [*_RECORDING, *naming])

    def order(parts: Entities) -> list[Any]:
        places = [wanted[key].index(_value(parts, key)) for key in listed]
        return [parts["sub"], *places, *(_padded(parts.get(key, "")) for key in ("ses", "run"))]

    by_subject: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: order(files[file])):
        parts, keys = files[file], dict.fromkeys([*naming, "ses", "run"])
        name = "_".join(f"{key}-{_value(parts, key)}" for key in keys if key in parts)
        if by_subject[parts["sub"]].setdefault(name, file) != file:
            raise InputError(f"{file} is a second version of one run. Choose with `entities:`.")
    everyone = {parts["sub"] for parts in found.values()}
    left_out = [] if "sub" in chosen else sorted(everyone - by_subject.keys())
    return dict(by_subject), _describe_left_out(left_out, len(everyone))


def _several(values: str | tuple[str, ...]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else values


def _value(parts: Entities, key: str) -> str:
    """A task that was run only once has no run number, and so is run 1."""
    return _plain(key, parts.get(key, "1" if key == "run" else ""))


def _plain(key: str, value: str) -> str:
    return str(int(value)) if key in ("run", "echo") and value.isdecimal() else value


def _padded(value: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), value)


def _refuse_versions(folder: Path, files: list[Entities], may_vary: list[str]) -> None:
    for key in sorted({key for each in files for key in each} - set(may_vary)):
        if len(values := {each[key] for each in files if key in each}) > 1:
            several = (
                " To use several stories, list their tasks or give `words:`."
                if key == "task"
                else ""
            )
            raise InputError(
                f"{folder} has BOLD files of more than one {key}: {', '.join(sorted(values))}. "
                f"Choose in study.yaml, as with `entities: {{{key}: {min(values)}}}`.{several}"
            )


def _describe_left_out(names: list[str], n_subjects: int) -> list[str]:
    if not names:
        return []
    more = " and more" if names[_MAX_NAMED:] else ""
    return [
        f"{len(names)} of the {n_subjects} subjects have no file with the chosen entities, and are "
        f"left out: {', '.join(names[:_MAX_NAMED])}{more}."
    ]


class Inheritance:
    """Finds the files that apply to a BOLD file. It lists a folder, and reads a file, once."""

    def __init__(self) -> None:
        # By folder and ending; then by the entities that a file has, and by their values.
        self._listed: dict[tuple[Path, str], dict[tuple[str, ...], dict[Any, Path]]] = {}
        self._read: dict[Path, dict[str, Any]] = {}

    def files(self, bold: Path, ending: str) -> list[Path]:
        """Return the files with that ending that apply, the most specific last."""
        own, found = entities(bold), list[Path]()
        for folder in bold.parents[:4]:
            groups = sorted(self._list(folder, ending).items(), key=lambda group: len(group[0]))
            fitting = (files.get(tuple(map(own.get, keys))) for keys, files in groups)
            found = [*filter(None, fitting), *found]
            if not re.fullmatch(r"func|(sub|ses)-.*", folder.name):
                break
        return found

    def sidecar(self, bold: Path) -> dict[str, Any]:
        """Return a BOLD file's metadata: what it inherits, then the JSON file of its own name."""
        own = bold.with_name(re.sub(r"(\.(func|dtseries))?\.\w+(\.gz)?$", "", bold.name) + ".json")
        metadata: dict[str, Any] = {}
        for file in [*self.files(bold, "bold.json"), *filter(Path.is_file, [own])]:
            if file not in self._read:
                text = read_text(file)
                try:
                    self._read[file] = dict(json.loads(text))
                except (ValueError, TypeError) as error:
                    raise InputError(f"{file} is not a JSON object: {error}") from None
            metadata |= self._read[file]
        return metadata

    def _list(self, folder: Path, ending: str) -> dict[tuple[str, ...], dict[Any, Path]]:
        if (folder, ending) not in self._listed:
            groups = self._listed[folder, ending] = defaultdict(dict)
            for file in folder.glob(f"*{ending}"):
                if re.fullmatch(r"([a-z]+-[^_]+_)*", file.name.removesuffix(ending)):
                    parts = entities(file)
                    del parts["extension"]
                    groups[tuple(parts)][tuple(parts.values())] = file
        return self._listed[folder, ending]
