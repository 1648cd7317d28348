"""A model's weights from all runs of a study, and its predictions for a new story."""

import json
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lmfmri.actors.features import extract, read_layers
from lmfmri.actors.runtime import Runtime
from lmfmri.actors.scoring import fold_design, split_folds
from lmfmri.data.story import make_story
from lmfmri.data.study import Run
from lmfmri.data.study_file import read_study_file
from lmfmri.data.subjects import Subject, map_subject
from lmfmri.data.timings import read_timings
from lmfmri.encoding.settings import Design, design_labels
from lmfmri.encoding.spectrum import Array, centre
from lmfmri.encoding.weights import WeightFitter
from lmfmri.errors import InputError, LmfmriError
from lmfmri.models.sources import Source
from lmfmri.outputs import first_free, open_outputs
from lmfmri.report.earlier import EARLIER
from lmfmri.report.files import folder_name
from lmfmri.store import make_key
from lmfmri.store.inputs import stage
from lmfmri.store.lease import hold
from lmfmri.store.places import split_output
from lmfmri.store.software import Software
from lmfmri.sweep.folder import open_store
from lmfmri.sweep.plan import Scoring, make_plan, read_inputs
from lmfmri.sweep.preparation import prepare_subjects
from lmfmri.sweep.settings import Sweep
from lmfmri.terminal import note, progress

_TAIL_SECONDS = 20  # a new story's prediction goes on while the last response dies away


def export_models(
    sweep: Sweep, out: str | Path, words: Path | None, text: Path | None, subjects: Sequence[str]
) -> list[Path]:
    """Write a folder in `out`/export for each model and design, with a file per subject."""
    inputs, store = read_inputs(sweep), open_store(out)
    with hold(store), Runtime(sweep.resources.cpus, sweep.resources.gpus) as runtime:
        Software(store)  # notes which versions are about to compute
        whole = make_plan(sweep, store, runtime, *inputs)
        plan, folders = whole.scoring, []
        assert plan is not None
        if unknown := sorted(set(subjects) - set(plan.subject_keys)):
            known = ", ".join(plan.subject_keys)
            raise InputError(f"There is no subject {', '.join(unknown)}: only {known}.")
        story = _read_story(plan, words, text) if words else None
        if story and not all(entry.source.reads_text for entry in whole.published):
            raise InputError("Features from files are no language model, and read no new text.")
        keys = {each: plan.subject_keys[each] for each in subjects or plan.subject_keys}
        failures: dict[str, str] = {}
        prepared = prepare_subjects(runtime, store, plan.study, keys, failures)
        if failures:
            raise LmfmriError("; ".join(f"{part}: {cause}" for part, cause in failures.items()))
        for entry in whole.published:
            for design, label in zip(sweep.designs, design_labels(sweep.designs), strict=True):
                export = _Export(plan, entry.name + label, entry.source, design, story, words)
                folders.append(export.write(split_output(out)[0], prepared))
    results = "weights and predictions" if words else "weights"
    note(f"The {results} are in {', '.join(map(str, folders))}.")
    return folders


@dataclass(frozen=True)
class _Export:
    """One model under one design. `story` is the new one to predict, read from `words`."""

    plan: Scoring
    name: str
    source: Source
    design: Design
    story: Run | None
    words: Path | None

    def write(self, out: Path, subjects: list[Subject]) -> Path:
        plan, store, regression = self.plan, self.plan.store, self.plan.regression
        problem = plan.problem(self.source, self.design)
        if not store.has(problem.design):
            extract(store, plan.stimulus, self.source, stage(store, self.source.files))
        new_design = self._new_design(self.story) if self.story else None
        designs, layers = fold_design(store, regression, problem.design, problem.trim)
        options: dict[str, Any] = {"device": "auto", "memory_gb": plan.sweep.resources.memory_gb}
        fitter = WeightFitter(
            designs, regression.alphas, regression.criterion, widen=regression.widen, **options
        )
        folder = Path("export", folder_name(self.name))
        self._begin(out, folder, layers, subjects)
        with progress(f"Fitting {len(subjects)} subjects", len(subjects)) as advance:
            for subject in subjects:
                fit = fitter.fit(split_folds(regression, problem, map_subject(store, subject.key)))
                arrays: dict[str, Any] = vars(fit) | {"voxels": plan.study.channels[subject.voxels]}
                if new_design is not None:
                    arrays["prediction"] = new_design @ fit.weights
                with _writing(out, folder / f"{folder_name(subject.name)}.npz") as draft:
                    np.savez(draft, **arrays)
                advance(1)
        return out / folder

    def _begin(self, out: Path, folder: Path, layers: list[slice], subjects: list[Subject]) -> None:
        """Move away an export of other settings or data, and describe this one."""
        plan, study = self.plan, self.plan.study
        key = make_key(
            "export",
            design=plan.stimulus.design_key(self.source, self.design),
            trim=self.design.trim,
            ridge=plan.regression.settings,
            grid=study.grid.to_json(),
            story=self.story and self.story.story.key,
        )
        before: dict[str, Any] = {}
        with suppress(FileNotFoundError, ValueError):
            before = json.loads((out / folder / "about.json").read_bytes())
        if before.get("key") != key or not before["subjects"].items() <= plan.subject_keys.items():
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
            "grid": study.grid.to_json(),
            "layers": [[int(columns.start), int(columns.stop)] for columns in layers],
            "story": self.words and str(self.words),
            "key": key,
            "subjects": before["subjects"] | {subject.name: subject.key for subject in subjects},
        }
        with _writing(out, folder / "about.json") as draft:
            draft.write_text(json.dumps(about, indent=1))

    def _new_design(self, run: Run) -> Array:
        layers = read_layers(self.source.load(), run, self.design.context)
        matrices = self.design.matrices(run, self.plan.study.tr, layers)
        return centre(np.hstack(matrices)).astype(np.float32)


@contextmanager
def _writing(out: Path, name: Path) -> Iterator[Path]:
    with open_outputs(out) as outputs, outputs.writing(str(name)) as draft:
        (draft / name).parent.mkdir(parents=True)
        yield draft / name


def _read_story(plan: Scoring, words: Path, text: Path | None) -> Run:
    """Read the story as the study's own are read. Scan 0 is at 0 s."""
    for path in (words, text):
        if path and not path.is_file():
            raise InputError(f"There is no file {path}.")
    entry, tr = read_study_file(plan.study.path), plan.study.tr
    story = make_story(
        read_timings(words, pauses=entry.pauses),
        text,
        lowercase=entry.lowercase,
        language=entry.language,
    )
    return Run(story, math.ceil((story.timings.offsets.max() + _TAIL_SECONDS) / tr), 0.0)
