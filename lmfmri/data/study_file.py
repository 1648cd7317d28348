"""The keys of `study.yaml`, and the files that they name."""

import glob
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationError

from lmfmri.data.tables import read_text
from lmfmri.data.timings import PAUSE_LABELS
from lmfmri.errors import InputError
from lmfmri.settings import Settings, explain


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

    bold: str
    runs: Annotated[list[RunEntry], Field(min_length=1)]
    tr: PositiveFloat | None = None
    mask: str | None = None
    subjects: Annotated[list[str], Field(min_length=1)] | None = None
    lowercase: bool = False
    pauses: tuple[str, ...] = PAUSE_LABELS
    blocks: Annotated[int, Field(ge=3, le=50)] = 6
    gap: NonNegativeFloat = 10.0
    simulated: bool = False


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text, so subject 010 is not read as 8, and refuses repeated keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"the key {max(keys, key=keys.count)!r} is given twice")
        return {key: None if v in ("", "~", "null") else v for key, v in mapping.items()}


def read_study_file(path: Path) -> StudyFile:
    if not path.is_file():
        raise InputError(f"The study file {path} does not exist.")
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
    if not path.is_file():
        raise InputError(f"{study} names {name}, but there is no file {path}.")
    return path.absolute()


def find_bold(study: Path, entry: StudyFile) -> dict[str, list[Path]]:
    """Return each subject's files, ordered by run number."""
    parts = re.split(r"\{(subject|run)\}", str(Path(entry.bold).expanduser()))
    literals, fields = parts[::2], parts[1::2]
    if "subject" not in fields or any("{" in literal for literal in literals):
        raise InputError(
            f"{study}: bold must hold {{subject}}, and may hold {{run}}; no other field."
        )
    pattern = re.escape(literals[0])
    for index, (field, literal) in enumerate(zip(fields, literals[1:], strict=True)):
        value = r"\d+" if field == "run" else "[^/]+?"
        pattern += f"(?P={field})" if field in fields[:index] else f"(?P<{field}>{value})"
        pattern += re.escape(literal)

    found: dict[str, list[tuple[int, Path]]] = defaultdict(list)
    for name in glob.glob("*".join(map(glob.escape, literals)), root_dir=study.parent):
        if match := re.fullmatch(pattern, name):
            run = int(match.groupdict().get("run", 0))
            found[match["subject"]].append((run, locate(study, name)))
    if not found:
        raise InputError(f"{study}: no file matches bold: {study.parent / entry.bold}")

    files = {}
    for subject in entry.subjects or sorted(found):
        runs = sorted(found[subject])
        numbers = [number for number, _ in runs]
        if not len(runs) == len(set(numbers)) == len(entry.runs):
            listed = f" (runs {numbers})" if runs and "run" in fields else ""
            raise InputError(
                f"{study} lists {len(entry.runs)} runs, but subject {subject} has {len(runs)} "
                f"BOLD files{listed}. Add what is missing, or choose others with `subjects:`."
            )
        files[subject] = [file for _, file in runs]
    return files
