"""A model's weights from all runs of a study, and its predictions for a new story."""

import json
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lmfmri.arrays import Array
from lmfmri.data.clock import Scans
from lmfmri.data.stimulus.story import make_story
from lmfmri.data.stimulus.timings import read_timings
from lmfmri.data.study import Run, Study
from lmfmri.data.subject import Subject, map_subject
from lmfmri.encoding.spectrum import centre
from lmfmri.encoding.splits import Splits
from lmfmri.encoding.weights import WeightFitter
from lmfmri.errors import InputError
from lmfmri.models.sources import Source
from lmfmri.outputs import EARLIER, first_free, folder_name, open_outputs
from lmfmri.scoring.cohort import find_cohorts
from lmfmri.scoring.design import Design
from lmfmri.scoring.extraction import read_design, read_layers
from lmfmri.scoring.setup import Scoring
from lmfmri.store import make_key
from lmfmri.terminal import note, progress

_TAIL_SECONDS = 20  # a new story's prediction goes on while the last response dies away


@dataclass(frozen=True)
class Export:
    """One model under one design. `story` is the new one to predict, read from `words`."""

    scoring: Scoring
    name: str
    source: Source
    design: Design
    story: Run | None
    words: Path | None

    def write(self, out: Path, subjects: list[Subject], memory_gb: float | None) -> Path:
        """Write a file per subject, once the model's design is stored. Returns their folder."""
        scoring, store, regression = self.scoring, self.scoring.store, self.scoring.regression
        new_design = self._new_design(self.story) if self.story else None
        runs, layers = read_design(store, scoring.extraction.design_key(self.source, self.design))

        @lru_cache(maxsize=1)
        def fitter(splits: Splits) -> WeightFitter:
            designs, alphas = splits.of_runs(runs, self.design.trim), regression.alphas
            options: dict[str, Any] = {"device": "auto", "memory_gb": memory_gb}
            return WeightFitter(
                designs, alphas, regression.criterion, widen=regression.widen, **options
            )

        folder = Path("export", folder_name(self.name))
        self._begin(out, folder, layers, subjects)
        with progress(f"Fitting {len(subjects)} subjects", len(subjects)) as advance:
            for subject in (each for cohort in find_cohorts(subjects) for each in cohort.subjects):
                series, own = (
                    map_subject(store, subject.key),
                    scoring.study.participants[subject.name],
                )
                fit = fitter(subject.splits).fit(subject.splits.of_series(series, self.design.trim))
                arrays: dict[str, Any] = vars(fit) | {"voxels": own.channels[subject.voxels]}
                if new_design is not None:
                    arrays["prediction"] = new_design @ fit.weights
                with _writing(out, folder / f"{folder_name(subject.name)}.npz") as draft:
                    np.savez(draft, **arrays)
                advance(1)
        return out / folder

    def _begin(self, out: Path, folder: Path, layers: list[slice], subjects: list[Subject]) -> None:
        """Move away an export of other settings or data, and describe this one."""
        scoring, study = self.scoring, self.scoring.study
        grid = None if study.own_spaces else study.first.space.to_json()
        key = make_key(
            "export",
            design=scoring.extraction.design_key(self.source, self.design),
            trim=self.design.trim,
            ridge=replace(scoring.regression, share_alpha=False).key_fields(),
            grid=grid,
            story=self.story and self.story.story.key,
        )
        before: dict[str, Any] = {}
        with suppress(FileNotFoundError, ValueError):
            before = json.loads((out / folder / "about.json").read_bytes())
        if (
            before.get("key") != key
            or not before["subjects"].items() <= scoring.subject_keys.items()
        ):
            if any((out / folder).glob("*")):
                earlier = first_free(out / EARLIER, f"export-{folder.name}-{{}}")
                earlier.parent.mkdir(exist_ok=True)
                shutil.move(out / folder, earlier)
                note(f"{out / folder} held an export of other settings, which is now in {earlier}.")
            before = {"subjects": {}}
        about = {
            "model": self.name,
            "tr": study.tr,
            "simulated": study.simulated,
            "design": self.design.model_dump(),
            "grid": grid,
            "layers": [[int(columns.start), int(columns.stop)] for columns in layers],
            "story": self.words and str(self.words),
            "key": key,
            "subjects": before["subjects"] | {subject.name: subject.key for subject in subjects},
        }
        with _writing(out, folder / "about.json") as draft:
            draft.write_text(json.dumps(about, indent=1))

    def _new_design(self, run: Run) -> Array:
        with self.source.open() as model:
            layers = read_layers(model, run, self.design.context)
        matrices = self.design.matrices(run, run.tr, layers)
        return centre(np.hstack(matrices)).astype(np.float32)


@contextmanager
def _writing(out: Path, name: Path) -> Iterator[Path]:
    with open_outputs(out) as outputs, outputs.writing(str(name)) as draft:
        (draft / name).parent.mkdir(parents=True)
        yield draft / name


def read_new_story(study: Study, words: Path, text: Path | None) -> Run:
    """Read the story as the study's own are read. Scan 0 is at 0 s."""
    for path in (words, text):
        if path and not path.is_file():
            raise InputError(f"There is no file {path}.")
    entry, tr = study.entry, study.tr
    if tr is None:
        raise InputError("A new story can be predicted only from an fMRI study of stories.")
    story = make_story(
        read_timings(words, pauses=entry.pauses),
        text,
        lowercase=entry.lowercase,
        language=entry.language,
    )
    return Run(story, Scans(math.ceil((story.timings.offsets.max() + _TAIL_SECONDS) / tr), tr))
