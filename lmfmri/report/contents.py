"""The fMRI sections of the report, in order. Each part appears wherever the results allow it."""

import numpy as np

from lmfmri.models.sources import UNTRAINED
from lmfmri.report import charts, cortex_figures, tables
from lmfmri.report.analysis import Analysis
from lmfmri.report.contrasts import Contrast, comparable_group, twins
from lmfmri.report.control_contents import ControlContents
from lmfmri.report.cortex import covers_cortex
from lmfmri.report.files import folder_name
from lmfmri.report.group_maps import GroupMaps
from lmfmri.report.methods import (
    INTERVALS,
    SHIFTS,
    describe_threshold,
    describe_voxels,
    methods_paragraphs,
)
from lmfmri.report.page import Page
from lmfmri.report.results import Result
from lmfmri.stats.group import MIN_SUBJECTS, Array, GroupTest, mean_of_known, top_share
from lmfmri.store import Store

_MIN_VOXELS_FOR_DISTRIBUTIONS = 100
_TOP_SHARE = 0.1
_CONTRASTS = {
    "asked": "The contrasts that were asked for",
    "training": "The gain from training",
    "untrained": "Untrained LSTM against untrained GPT-2",
    "families": "Trained families against each other",
    "interaction": "The interaction of architecture and training",
    "corpus": "The full corpus against Wikipedia alone",
    "published": "Models trained here against published ones",
}


class Contents:
    def __init__(self, page: Page, store: Store, analysis: Analysis, results: list[Result]) -> None:
        self.analysis, self.results = analysis, results
        self.page, self.maps = page, GroupMaps(page.out, store, analysis, results)
        self._store = store
        self._voxels = store.read_arrays(analysis.voxels)
        self._mean_r = {r.model: mean_of_known(self.maps.by_subject(r.model)) for r in results}
        self._on_cortex = covers_cortex(analysis.grid)
        self._testable = analysis.grid.kind != "matrix" and len(results[0].subjects) >= MIN_SUBJECTS
        self._many_voxels = len(analysis.channels) >= _MIN_VOXELS_FOR_DISTRIBUTIONS
        self._scored_over = f"Scores are over {describe_voxels(analysis)}."

    def write(self, contrasts: list[Contrast]) -> None:
        analysis, results, page = self.analysis, self.results, self.page
        page.begin(simulated=analysis.simulated)
        self._scores()
        controls = ControlContents(page, self._store, self.maps, analysis, results)
        controls.gains()
        self._localisation()
        controls.rest()
        self._contrasts(contrasts)
        self._overlaps()
        self._training()
        best = results[0]
        ceiling = f" The noise ceiling is {best.ceiling:.4f}." * (len(best.subjects) > 1)
        page.summaries.append(
            f"The best of {len(results)} models is {best.model}, with a brain score of "
            f"{best.brain_score:.4f}.{ceiling} {self._scored_over}"
        )
        page.notes += analysis.facts["notes"]
        page.methods += methods_paragraphs(analysis, results, contrasts=bool(contrasts))
        page.hashes |= analysis.facts["hashes"]
        page.hashes |= {f"Model {r.model}": r.source.split("/")[1] for r in results}

    def _scores(self) -> None:
        section, best = "Scores", self.results[: charts.MAX_ROWS]
        names = [result.model for result in best]
        caption = f"Each subject (dots) and their mean. Open circles are untrained. {INTERVALS}"
        marks = {"noise ceiling": best[0].ceiling}
        dots = charts.by_subject(best, "brain_score", "Brain score (mean R)", marks)
        self.page.figure(section, "brain_scores", dots, caption, names)
        caption = f"{self._scored_over} {INTERVALS} {SHIFTS}"
        caption += " Perplexity compares only within one tokenizer."
        rows = tables.model_rows(self.results)
        self.page.table(section, "models", rows, caption, voxel_set=self.analysis.voxel_set)
        if not self._many_voxels:
            return
        chosen, ordered = (
            self._voxels["overall"],
            sorted(best, key=lambda r: (r.model.removeprefix(UNTRAINED), r.trained)),
        )
        scores = {r.model: (r, self._mean_r[r.model][chosen]) for r in ordered}
        gains = {r.model: (r, self._gain(r)[chosen]) for r in twins(ordered)}
        where = (
            "the SRM25 set from all runs"
            if "srm25" in self.analysis.voxel_set
            else describe_voxels(self.analysis)
        )
        boxes = f"over {where}: median, quartiles, and 5th to 95th percentiles."
        figure = charts.distributions(scores, "R, averaged over subjects")
        self.page.figure(
            section, "distributions", figure, f"R {boxes} Open boxes are untrained.", names
        )
        figure = charts.distributions(gains, "R trained − R untrained")
        self.page.figure(
            section, "training_gains", figure, f"The gain from training {boxes}", list(gains)
        )

    def _localisation(self) -> None:
        section, ceiling, shown = "Where", self._voxels["ceiling_map"], {}
        self.maps.write("voxel_set", self._voxels["overall"])
        if np.isfinite(ceiling).any():
            self.maps.write("noise_ceiling", ceiling)
        if self._on_cortex and "srm25" in self.analysis.voxel_set:
            caption = (
                "The SRM25 set from all runs, coloured by how well the other subjects predict it."
            )
            names = [result.model for result in self.results]
            self.maps.draw(
                self.page,
                section,
                "reliable_voxels",
                {"": (ceiling, self._voxels["overall"])},
                caption,
                names,
            )
        for result in self.results:
            folder, mean_r = folder_name(result.model), self._mean_r[result.model]
            self.maps.write(f"{folder}/mean_r", mean_r)
            shown[result.model] = (mean_r, mean_r > 0)
            if self._testable:
                test = self.maps.test({result.model: 1}, folder, two_sided=False)
                shown[result.model] = (test.effect, test.significant)
        threshold = (
            describe_threshold(self.analysis.statistics)
            if self._testable
            else "with too few subjects to test"
        )
        self.maps.draw(
            self.page,
            section,
            "mean_r",
            shown,
            f"Mean R where it is above zero, {threshold}.",
            list(shown),
        )
        rows = tables.region_rows(self.analysis, self.results, self.maps.by_subject)
        caption = f"Mean R over all voxels of each region, unsmoothed. {INTERVALS}"
        self.page.table(section, "regions", rows, caption, voxel_set="each region")

    def _contrasts(self, contrasts: list[Contrast]) -> None:
        section, tests = "Contrasts", dict[str, GroupTest]()
        for contrast in contrasts if self._testable else []:
            folder = "contrasts/" + folder_name(
                contrast.title.replace("−", "minus").replace(" ", "_")
            )
            tests[contrast.title] = self.maps.test(contrast.weights, folder, two_sided=True)
        threshold = f"two-sided, {describe_threshold(self.analysis.statistics)}"
        caption = f"Paired differences in brain score. {self._scored_over} {INTERVALS}"
        caption += (
            f" Significant voxels are counted over the whole mask, {threshold}." * self._testable
        )
        rows = tables.contrast_rows(contrasts, self.results, tests)
        self.page.table(section, "contrasts", rows, caption, voxel_set=self.analysis.voxel_set)
        for kind, title in _CONTRASTS.items():
            members = [c for c in contrasts if c.kind == kind and c.title in tests]
            shown = {c.title: (tests[c.title].effect, tests[c.title].significant) for c in members}
            names = [name for contrast in members for name in contrast.weights]
            self.maps.draw(
                self.page,
                section,
                f"contrast_{kind}",
                shown,
                f"{title}: {threshold}.",
                names,
                signed=True,
            )

    def _overlaps(self) -> None:
        group = comparable_group(self.results) if self._many_voxels else []
        if not group:
            return
        tops = {
            "training_gain": {r.model: top_share(self._gain(r), _TOP_SHARE) for r in group},
            "untrained": {
                r.model: top_share(self._mean_r[UNTRAINED + r.model], _TOP_SHARE) for r in group
            },
        }
        gain, untrained = (np.logical_and.reduce(list(each.values())) for each in tops.values())
        self.maps.write("overlap", gain + 2.0 * untrained)
        caption = (
            "The percentage shared among each model's top 10% of all voxels, by the gain from "
            "training and by the R of its untrained twin."
        )
        self.page.table(
            "Overlaps", "overlaps", tables.overlap_rows(tops), caption, voxel_set="all", digits=0
        )
        if self._on_cortex:
            sets = {
                "training gain": (gain, "#009E73"),
                "untrained": (untrained, "#D55E00"),
                "both": (gain & untrained, "#0072B2"),
            }
            volumes = {
                name: (self.maps.volume(each) > 0, colour) for name, (each, colour) in sets.items()
            }
            figure = cortex_figures.cortex_sets(self.analysis.grid, self.maps.volume(gain), volumes)
            names = [result.model for result in group]
            caption = (
                f"Voxels in the top 10% of all of {', '.join(names)}: {gain.sum():,} by "
                f"training gain, {untrained.sum():,} by untrained R, and "
                f"{(gain & untrained).sum():,} by both."
            )
            self.page.figure("Overlaps", "overlaps", figure, caption, names)

    def _training(self) -> None:
        section, results = "Training and perplexity", self.results[: charts.MAX_ROWS]
        names = [result.model for result in results if result.trained]
        caption = f"Score against perplexity. Lines join a model's checkpoints. {INTERVALS}"
        self.page.figure(
            section, "perplexity", charts.perplexity_against_score(results), caption, names
        )
        figure = charts.score_by_setting(results)
        self.page.figure(
            section,
            "settings",
            figure,
            f"Brain score by what the sweep varied. {INTERVALS}",
            names,
        )
        caption = "Validation loss (solid) and training loss (dotted), leaving out step 0."
        self.page.figure(section, "convergence", charts.convergence(results), caption, names)

    def _gain(self, result: Result) -> Array:
        return np.asarray(self._mean_r[result.model] - self._mean_r[UNTRAINED + result.model])
