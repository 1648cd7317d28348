"""The `export` command: prepare the subjects, run each model, and write its weights."""

from collections.abc import Sequence
from pathlib import Path

from lmfmri.actors.features import extract
from lmfmri.actors.runtime import Runtime
from lmfmri.errors import InputError, LmfmriError
from lmfmri.scoring.export import Export, read_new_story
from lmfmri.store.inputs import stage
from lmfmri.store.lease import hold
from lmfmri.store.places import split_output
from lmfmri.store.software import Software
from lmfmri.sweep.folder import open_store
from lmfmri.sweep.plan import make_plan, read_inputs
from lmfmri.sweep.settings import Sweep
from lmfmri.sweep.stages import prepare_subjects
from lmfmri.terminal import note


def export_models(
    sweep: Sweep, out: str | Path, words: Path | None, text: Path | None, subjects: Sequence[str]
) -> list[Path]:
    """Write a folder in `out`/export for each model and design, with a file per subject."""
    inputs, store = read_inputs(sweep), open_store(out)
    with hold(store), Runtime(sweep.resources.cpus, sweep.resources.gpus) as runtime:
        Software(store)  # notes which versions are about to compute
        plan = make_plan(sweep, store, runtime, *inputs)
        scoring, folders = plan.scoring, []
        assert scoring is not None
        if unknown := sorted(set(subjects) - set(scoring.subject_keys)):
            known = ", ".join(scoring.subject_keys)
            raise InputError(f"There is no subject {', '.join(unknown)}: only {known}.")
        story = read_new_story(scoring.study, words, text) if words else None
        if story and not all(model.source.reads_text for model in plan.published):
            raise InputError("Features from files are no language model, and read no new text.")
        keys = {each: scoring.subject_keys[each] for each in subjects or scoring.subject_keys}
        prepared, failures = prepare_subjects(runtime, store, scoring.study, keys)
        if failures:
            raise LmfmriError("; ".join(f"{part}: {cause}" for part, cause in failures.items()))
        for model in plan.published:
            for name, design in sweep.rows(model.id).items():
                if not store.has(plan.extraction.design_key(model.source, design)):
                    extract(store, plan.extraction, model.source, stage(store, model.source.files))
                export = Export(scoring, name, model.source, design, story, words)
                folders.append(
                    export.write(split_output(out)[0], prepared, sweep.resources.memory_gb)
                )
    results = "weights and predictions" if words else "weights"
    note(f"The {results} are in {', '.join(map(str, folders))}.")
    return folders
