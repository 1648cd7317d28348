"""The keys of `study.yaml`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationError, model_validator

from lmfmri.data.stimulus.timings import PAUSE_LABELS
from lmfmri.data.text.files import read_text, require_content
from lmfmri.errors import InputError
from lmfmri.settings import Settings, explain

_MAX_RUNS, _MAX_BYTES, _MAX_LATENCIES = 200, 10**6, 2000
_OF_IMAGES = {"mask", "resample", "regions", "atlas", "atlas_names"}
_OF_SPEECH = {"pauses", "gap", "test"}
_OF_FMRI = {"bold", "bids", "entities", "tr", "confounds", "censor"} | _OF_IMAGES | _OF_SPEECH
# The keys that only some shapes of study take, and the key that makes a study of each shape.
_SHAPES = {
    "runs": (_OF_FMRI | {"runs"}, "runs"),
    "stories": (_OF_FMRI | {"words", "text", "tier", "first_scan_at", "stories"}, "words"),
    "sentences": (_OF_IMAGES | {"sentences", "responses"}, "sentences"),
    "words": (_OF_SPEECH | {"meeg", "runs", "window", "rate"}, "meeg"),
}


class RunEntry(Settings):
    """One run, as `study.yaml` describes it. See docs/studies.md."""

    words: str
    text: str | None = None
    first_scan_at: float = 0.0
    tier: str | None = None
    section: str | None = None
    scans: Annotated[int, Field(ge=3)] | None = None

    @property
    def name(self) -> str:
        """What `test` calls it: its section, or else its word file without the ending."""
        return self.section or Path(self.words).name.partition(".")[0]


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
        Literal["blank_rows", "duration", "header_tr", "orientation", "repeats", "run_numbers"], ...
    ] = ()
    space: Literal["shared", "subject"] = "shared"
    test: tuple[str, ...] = ()
    censor: dict[str, float] = Field(default_factory=dict)
    words: str | None = None
    text: str | None = None
    tier: str | None = None
    first_scan_at: float = 0.0
    stories: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    sentences: str | None = None
    responses: tuple[str, ...] | str = ()
    meeg: str | None = None
    window: tuple[float, float] = (-0.2, 0.8)
    rate: Annotated[float, Field(gt=0, le=2000)] = 32.0

    @property
    def shape(self) -> str:
        given = (
            shape for shape, (_, key) in _SHAPES.items() if key != "runs" and getattr(self, key)
        )
        return next(given, "runs")

    @property
    def latencies(self) -> tuple[float, ...]:
        """The multiples of 1 / `rate` from the window's start, up to but without its end."""
        first, stop = (math.ceil(edge * self.rate - 1e-9) for edge in self.window)
        return tuple(round(step / self.rate, 6) for step in range(first, stop))

    @model_validator(mode="after")
    def _names_its_files(self) -> Self:
        taken, key = _SHAPES[self.shape]
        others = {name for names, _ in _SHAPES.values() for name in names} - taken
        if stray := sorted(name for name in others & self.model_fields_set if getattr(self, name)):
            raise ValueError(f"{stray[0]} does not apply to a study that has {key}")
        if self.shape in ("runs", "stories") and (self.bold is None) == (self.bids is None):
            raise ValueError("give either bold or bids")
        if "runs" in taken and not (self.runs or self.bids):
            raise ValueError("runs must list at least one run")
        if self.shape == "sentences" and not self.responses:
            raise ValueError("responses must name the table's columns, or files with {subject}")
        if self.shape == "words" and any(run.scans for run in self.runs):
            raise ValueError("scans does not apply to a study that has meeg")
        if self.space == "subject" and (self.regions or self.atlas):
            raise ValueError("regions and an atlas need a shared space")
        if not 2 <= (self.window[1] - self.window[0]) * self.rate <= _MAX_LATENCIES:
            raise ValueError(
                f"window must be a start and an end in seconds, with 2 to {_MAX_LATENCIES:,} "
                "latencies at this rate"
            )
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
