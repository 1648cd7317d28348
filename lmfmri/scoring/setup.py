"""A study with the settings under which models are scored against it."""

from dataclasses import dataclass
from typing import Any

from lmfmri.arrays import Mask
from lmfmri.data.study import Study
from lmfmri.models.sources import Source
from lmfmri.scoring.controls import Controls
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.controls.partition import Partition
from lmfmri.scoring.controls.scores import CurveScores, Scores
from lmfmri.scoring.design import Design
from lmfmri.scoring.extraction import Extraction
from lmfmri.scoring.panel import Panel
from lmfmri.scoring.problems import Problem, Regression
from lmfmri.store import Store, make_key


@dataclass(frozen=True)
class Scoring:
    """The part of a sweep's plan that needs an fMRI study. It is known before any work is done.

    `voxel_set` names the voxels of a brain score. `mask` marks those of a given file.
    `memory_gb` is the budget of each solver.
    """

    store: Store
    study: Study
    extraction: Extraction
    regression: Regression
    settings: Controls
    subject_keys: dict[str, str]
    voxel_set: str
    mask: Mask | None
    memory_gb: float

    def problem(self, source: Source, design: Design) -> Problem:
        nuisance = self.extraction.nuisance_key(design) if self.settings.gain else None
        return Problem(self.extraction.design_key(source, design), design.trim, nuisance)

    def scores(self, panel: Panel, source: Source, design: Design, *, between: bool) -> Scores:
        """Return the scores alone of one step of a model, which may lie `between` its ends."""
        kind = CurveScores if between else Scores
        return kind(panel, self.settings, self.problem(source, design))

    def controls(self, panel: Panel, source: Source, design: Design) -> list[Control]:
        """Return what to find out about a finished model, the scores first."""
        problem, kinds = self.problem(source, design), self.settings.chosen()
        usable = [kind for kind in kinds if source.reads_text or not kind.needs_layers]
        return [kind(panel, self.settings, problem) for kind in usable]

    def partition(self, panel: Panel, first: Source, second: Source, design: Design) -> Partition:
        return Partition(
            panel, self.settings, self.problem(first, design), self.problem(second, design)
        )

    def analysis_key(self, panel: Panel) -> str:
        """Return a key that is the same for all results that can be compared."""
        fields: dict[str, Any] = {"subjects": self.subject_keys}
        if any(subject.tag != subject.key for subject in panel.subjects):
            fields["panel"] = panel.key
        return make_key(
            "analysis",
            **fields,
            stimulus=[self.extraction.key, self.extraction.nuisance],
            designs=[design.key_fields() for design in self.extraction.designs],
            ridge=self.regression.key_fields(),
            voxels=panel.voxels.key,
        )
