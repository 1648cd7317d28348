"""The design of the nuisance model, which every model's gain is measured against."""

import numpy as np

from lmfmri.actors.features import write_design
from lmfmri.data.regressors import Regressors
from lmfmri.data.study import Study
from lmfmri.encoding.settings import Design
from lmfmri.models.interface import Layer
from lmfmri.models.nuisance import word_nuisance
from lmfmri.sweep.plan import Scoring
from lmfmri.terminal import note


def prepare_nuisance(plan: Scoring) -> None:
    designs = {plan.stimulus.nuisance_key(design): design for design in plan.sweep.designs}
    for key in plan.store.missing(designs):
        write_design(plan.store, key, nuisance_design(plan.study, designs[key]))


def nuisance_design(study: Study, design: Design) -> list[list[Layer]]:
    """Return each run's groups of columns: word rate, then the rest, detrended as the BOLD is."""
    words, in_language = word_nuisance([run.story for run in study.runs], study.language)
    if not in_language and not study.simulated:
        note(
            f"The words do not seem to be in the language {study.language!r}, so their frequencies "
            "are counted in the story. Set `language:` in the study."
        )
    runs: list[list[Layer]] = []
    for run, own, *given in zip(study.runs, words, *study.regressors.values(), strict=True):
        groups = [*map(Regressors, np.hsplit(own.values, [1])), *given]
        rate, *rest = (design.matrices(run, study.tr, [group])[0] for group in groups)
        trend = np.vander(np.linspace(-1, 1, run.n_scans), 2)
        detrended = (z - trend @ np.linalg.lstsq(trend, z)[0] for z in rest)
        runs.append([rate, *(z.astype(np.float32) for z in detrended)])
    return runs
