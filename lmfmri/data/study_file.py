"""The keys of `study.yaml`, and the files that they name."""

import glob
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import yaml
from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationError, model_validator

from lmfmri.data.fmri.bids import Inheritance, find_bids
from lmfmri.data.fmri.confounds import confounds_file
from lmfmri.data.stimulus.timings import PAUSE_LABELS, read_timings
from lmfmri.data.text.files import read_text, require_content
from lmfmri.errors import InputError
from lmfmri.settings import Settings, explain

_MAX_RUNS, _MAX_BYTES = 200, 10**6


class RunEntry(Settings):
    """One run, as `study.yaml` describes it. See docs/studies.md."""

    words: str
    text: str | None = None
    first_scan_at: float = 0.0
    tier: str | None = None
    section: str | None = None
    scans: Annotated[int, Field(ge=3)] | None = None


class StudyFile(Settings):
    """The content of `study.yaml`. See docs/studies.md."""

    bold: str | None = None
    bids: str | None = None
    entities: dict[str, str | tuple[str, ...]] = Field(default_factory=dict)
    runs: Annotated[tuple[RunEntry, ...], Field(max_length=_MAX_RUNS)] = ()
    resample: Annotated[float, Field(ge=0.5, le=20)] | None = None
    confounds: tuple[str, ...] | str = ()
    regions: dict[str, str] = Field(default_factory=dict)
    atlas: str | None = None
    atlas_names: dict[int, str] = Field(default_factory=dict)
    tr: PositiveFloat | None = None
    mask: str | None = None
    subjects: Annotated[list[str], Field(min_length=1)] | None = None
    language: str = "en"
    regressors: dict[str, str] = Field(default_factory=dict)
    lowercase: bool = False
    pauses: tuple[str, ...] = PAUSE_LABELS
    blocks: Annotated[int, Field(ge=3, le=50)] = 6
    gap: NonNegativeFloat = 10.0
    simulated: bool = False
    skip_checks: tuple[
        Literal["duration", "header_tr", "orientation", "repeats", "run_numbers"], ...
    ] = ()

    @model_validator(mode="after")
    def _names_its_files(self) -> Self:
        if (self.bold is None) == (self.bids is None):
            raise ValueError("give either bold or bids")
        if self.bold is not None and not self.runs:
            raise ValueError("runs must list at least one run")
        return self


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text, so subject 010 is not read as 8, and refuses repeated keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"the key {max(keys, key=keys.count)!r} is given twice")
        return {key: None if v in ("", "~", "null") else v for key, v in mapping.items()}


def read_study_file(path: Path) -> StudyFile:
    """Read a study file. Where there is none, a folder of subjects is taken to be BIDS."""
    if not path.exists() and path.name == "study.yaml" and any(path.parent.glob("sub-*/**/func")):
        return StudyFile(bids=".")
    if not path.is_file():
        raise InputError(f"The study file {path} does not exist.")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(
            f"{path} is larger than the {_MAX_BYTES // 10**6} MB limit for a study file."
        )
    try:
        content = yaml.load(read_text(path), _Loader)
        return StudyFile.model_validate(content or {})
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from None


def locate(study: Path, name: str) -> Path:
    """Resolve a path that a study file gives."""
    path = study.parent / Path(name).expanduser()
    require_content(path)
    if not path.is_file():
        raise InputError(f"{study} names {name}, but there is no file {path}.")
    return path.absolute()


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
        found, notes = _match_pattern(study, "bold", entry.bold or ""), []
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
                "files. Add what is missing, or choose others with `subjects:`."
            )
    return BoldFiles(files, runs, [] if entry.subjects else notes)


def find_confounds(
    study: Path, entry: StudyFile, bold: dict[str, dict[str, Path]]
) -> dict[str, list[Path]]:
    """Return each subject's tables of confounds, one for each run, or none."""
    if not isinstance(entry.confounds, str):
        wanted = bold if entry.confounds else {}
        return {name: list(map(confounds_file, files.values())) for name, files in wanted.items()}
    found = _match_pattern(study, "confounds", entry.confounds)
    for name, files in bold.items():
        own = found.get(name, {})
        if len(own) != len(files) or (entry.bold and len(own) > 1 and list(own) != list(files)):
            raise InputError(
                f"{study}: subject {name} has the runs {', '.join(files)}, but confounds for "
                f"{', '.join(own) or 'none'}."
            )
    return {name: list(found[name].values()) for name in bold}


def _match_pattern(study: Path, key: str, given: str) -> dict[str, dict[str, Path]]:
    parts = re.split(r"\{(subject|run)\}", str(Path(given).expanduser()))
    literals, fields = parts[::2], parts[1::2]
    if "subject" not in fields or any("{" in literal for literal in literals):
        columns = " To name columns, give a list." if key == "confounds" else ""
        raise InputError(
            f"{study}: {key} must hold {{subject}}, may hold {{run}}, and no other field.{columns}"
        )
    pattern = re.escape(literals[0])
    for index, (field, literal) in enumerate(zip(fields, literals[1:], strict=True)):
        value = r"\d+" if field == "run" else "[^/]+?"
        pattern += f"(?P={field})" if field in fields[:index] else f"(?P<{field}>{value})"
        pattern += re.escape(literal)

    found: dict[str, dict[int, Path]] = defaultdict(dict)
    for name in glob.glob("*".join(map(glob.escape, literals)), root_dir=study.parent):
        if match := re.fullmatch(pattern, name):
            file = locate(study, name)
            other = found[match["subject"]].setdefault(int(match.groupdict().get("run", 0)), file)
            if other != file:
                raise InputError(f"{file} and {other} have the same run number.")
    if not found:
        raise InputError(f"{study}: no file matches {key}: {study.parent / given}")
    return {name: {f"run-{n}": runs[n] for n in sorted(runs)} for name, runs in found.items()}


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
                    f"{table} differs from {tables[0][0]}; all subjects must hear one story."
                )
        runs.append(RunEntry(words=str(tables[0][0])))
    return runs
