"""A model's weights from all runs of a study, and its predictions for a new story."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmfmri.actors.features import extract, read_layers
from lmfmri.actors.runtime import Runtime
from lmfmri.actors.scoring import fold_design, split_folds
from lmfmri.data.story import make_story
from lmfmri.data.study import Run
from lmfmri.data.study_file import read_study_file
from lmfmri.data.subjects import map_subject
from lmfmri.data.timings import read_timings
from lmfmri.drafts import replacing
from lmfmri.encoding.spectrum import Array, centre
from lmfmri.encoding.weights import WeightFitter
from lmfmri.errors import InputError, LmfmriError
from lmfmri.models.sources import Source
from lmfmri.report.files import folder_name
from lmfmri.store.inputs import stage
from lmfmri.store.lease import hold
from lmfmri.store.places import split_output
from lmfmri.sweep.plan import Scoring, make_plan, open_store, read_inputs
from lmfmri.sweep.preparation import prepare_subjects
from lmfmri.sweep.settings import Sweep
from lmfmri.terminal import note, progress

_TAIL_SECONDS = 20  # a new story's prediction goes on while the last response dies away


def export_model(
    sweep: Sweep, out: str | Path, words: Path | None, text: Path | None, subjects: Sequence[str]
) -> Path:
    """Write a file per subject into `out`/export/MODEL, and return that folder."""
    views, address = split_output(out)
    inputs, store, (name,) = read_inputs(sweep), open_store(address), sweep.named_models
    with hold(store), Runtime(sweep.resources.cpus, sweep.resources.gpus) as runtime:
        whole = make_plan(sweep, store, runtime, *inputs)
        plan, source = whole.scoring, whole.published[0].source
        assert plan is not None
        for unknown in set(subjects) - set(plan.subject_keys):
            raise InputError(f"There is no subject {unknown}: only {', '.join(plan.subject_keys)}.")
        if len(sweep.designs) > 1:
            raise InputError("An export takes one design.")
        story = _new_design(plan, source, words, text) if words else None
        keys = {each: plan.subject_keys[each] for each in subjects or plan.subject_keys}
        failures: dict[str, str] = {}
        prepared = prepare_subjects(runtime, store, plan.study, keys, failures)
        for part, cause in failures.items():
            raise LmfmriError(f"{part}: {cause}")
        problem, regression = plan.problem(source, sweep.designs[0]), plan.regression
        if not store.has(problem.design):
            extract(store, plan.stimulus, source, stage(store, source.files))
        designs, layers = fold_design(store, regression, problem.design, problem.trim)
        options: dict[str, Any] = {"device": "auto", "memory_gb": sweep.resources.memory_gb}
        fitter = WeightFitter(
            designs, regression.alphas, regression.criterion, widen=regression.widen, **options
        )
        folder = views / "export" / folder_name(name)
        with progress(f"Fitting {len(prepared)} subjects", len(prepared)) as advance:
            for subject in prepared:
                fit = fitter.fit(split_folds(regression, problem, map_subject(store, subject.key)))
                arrays: dict[str, Any] = vars(fit) | {"voxels": plan.study.channels[subject.voxels]}
                arrays |= {} if story is None else {"prediction": story @ fit.weights}
                path = folder / f"{folder_name(subject.name)}.npz"
                with replacing(path) as draft, draft.open("wb") as file:
                    np.savez(file, **arrays)
                advance(1)
    about = {"model": name, "tr": plan.study.tr, "simulated": plan.study.simulated}
    about |= {"design": sweep.designs[0].model_dump(), "grid": plan.study.grid.to_json()}
    about |= {
        "layers": [[int(c.start), int(c.stop)] for c in layers],
        "story": words and str(words),
    }
    with replacing(folder / "about.json") as draft:
        draft.write_text(json.dumps(about, indent=1))
    note(f"The weights{' and predictions' * bool(words)} are in {folder}.")
    return folder


def _new_design(plan: Scoring, source: Source, words: Path, text: Path | None) -> Array:
    """Read the story as the study's own are read. Scan 0 is at 0 s."""
    for path in (words, text):
        if path and not path.is_file():
            raise InputError(f"There is no file {path}.")
    entry, design, tr = read_study_file(plan.study.path), plan.sweep.designs[0], plan.study.tr
    story = make_story(read_timings(words, pauses=entry.pauses), text, lowercase=entry.lowercase)
    run = Run(story, math.ceil((story.timings.offsets.max() + _TAIL_SECONDS) / tr), 0.0)
    layers = read_layers(source.load(), run, design.context)
    return centre(np.hstack(design.matrices(run, tr, layers))).astype(np.float32)
