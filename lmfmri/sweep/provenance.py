"""What a sweep's results have in common, recorded for the report."""

from collections.abc import Mapping

import numpy as np

from lmfmri.data.subjects import input_files
from lmfmri.report.analysis import Analysis
from lmfmri.store import make_key
from lmfmri.sweep.brains import BLOCK_SECONDS, Brains, Finding


def describe_analysis(
    brains: Brains, partitions: Mapping[tuple[str, str], Finding], corpus_keys: list[str]
) -> Analysis:
    plan, subjects, voxels = brains.plan, brains.subjects, brains.voxels
    study, sweep, store = plan.study, plan.sweep, plan.store
    designs = [design.key_fields() for design in sweep.designs]
    key = make_key(
        "analysis",
        subjects=plan.subject_keys,
        stimulus=[plan.stimulus.key, plan.stimulus.nuisance],
        designs=designs,
        ridge=plan.regression.settings,
        voxels=voxels.key,
    )
    hashes = {
        f"Words of run {n}": run.story.key.split("/")[1] for n, run in enumerate(study.runs, 1)
    }
    for name in study.bold:
        hashes[f"Files of subject {name}"] = store.fingerprint(input_files(study, name))
    if corpus := plan.stimulus.corpus_key:
        hashes["Corpus"] = corpus.split("/")[1]
    facts = {
        "study": str(study.path.resolve()),
        "left_out": [name for name in study.bold if name not in {s.name for s in subjects}],
        "tr": study.tr,
        "scans": [run.n_scans for run in study.runs],
        "first_scan_at": [run.first_scan_at for run in study.runs],
        "fold_scans": [fold.stop - fold.start for fold in study.folds],
        "n_words": sum(int(run.story.timings.is_word.sum()) for run in study.runs),
        "n_marks": sum(int((~run.story.timings.is_word).sum()) for run in study.runs),
        "masked": study.masked,
        "resample": study.resample,
        "confounds": study.confounds or (["the given confounds"] if study.confound_files else []),
        "designs": designs,
        "language": study.language,
        "regressors": list(study.regressors),
        "block_seconds": BLOCK_SECONDS,
        "widen": plan.regression.widen,
        "alphas": plan.regression.alphas,
        "criterion": sweep.criterion,
        "components": voxels.components,
        "notes": [*study.notes, *brains.notes],
        "hashes": hashes,
    }
    regions = {
        name: np.flatnonzero(np.isin(study.channels, inside))
        for name, inside in study.regions.items()
    }
    uses = {*plan.subject_keys.values(), voxels.key, *voxels.uses, *corpus_keys}
    uses.update(*map(brains.keys_used, partitions.values()))
    return Analysis(
        key,
        sweep.name,
        study.simulated,
        study.grid,
        study.channels,
        regions,
        voxels.key,
        voxels.name,
        sweep.statistics,
        facts,
        [(*pair, finding.key) for pair, finding in partitions.items()],
        sorted(uses),
    )
