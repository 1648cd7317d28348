"""From stored summaries and losses to the records of a sweep's results."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmfmri.data.clock import Scans
from lmfmri.data.subject import sketch_key
from lmfmri.errors import InputError
from lmfmri.results.analysis import Analysis
from lmfmri.results.records import Result
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.controls.shifts import uses_stand_in
from lmfmri.scoring.controls.subject_maps import BLOCK_SECONDS
from lmfmri.scoring.design import Design
from lmfmri.scoring.lags import lags_key
from lmfmri.scoring.panel import Panel
from lmfmri.scoring.setup import Scoring
from lmfmri.stats.group import mean_of_known
from lmfmri.store.software import Software, join_versions
from lmfmri.sweep.models import PlannedModel, describe
from lmfmri.sweep.settings import Sweep

_PILE_UP = 0.5


@dataclass(frozen=True)
class Recorder:
    """Writes down what a sweep has found on one panel."""

    sweep: Sweep
    scoring: Scoring
    panel: Panel

    def result(self, model: PlannedModel, name: str, design: Design, software: Software) -> Result:
        scoring, panel = self.scoring, self.panel
        controls = scoring.controls(panel, model.source, design)
        record = dict(vars(describe(scoring.store, scoring.extraction, software, model)))
        record |= {"model": name, "params": model.params | self.params(design)}
        record["p_values"] = {"p_score": math.nan, "p_gain": math.nan}
        for control in controls:
            control.add_to(record)
        uses = [key for control in controls for key in control.uses()]
        for step, source in model.curve.items():
            scores = scoring.scores(panel, source, design, between=model.is_between(step))
            uses += scores.uses()
            for measure, values in scores.read("brain_score", "gain").items():
                record["curves"].setdefault(measure, []).append(
                    (step, float(mean_of_known(values)))
                )
        versions = software.used(self._libraries(), [*uses, *(s.key for s in panel.subjects)])
        record["facts"]["software"] = join_versions([record["facts"]["software"], versions])
        record["uses"] = sorted({*record["uses"], *uses})
        return Result(
            **record,
            simulated=scoring.study.simulated,
            analysis=scoring.analysis_key(panel),
            summaries={control.kind: control.key for control in controls},
            subjects=self._subjects(controls),
        )

    def params(self, design: Design) -> dict[str, Any]:
        """Return the settings of a result that are not the model's own."""
        regression = self.scoring.regression
        return design.model_dump(
            mode="json", exclude=None if design.hrf == "fir" else {"delays"}
        ) | {
            "study": str(self.scoring.study.path.resolve()),
            "subjects": len(self.panel.subjects),
            "alphas": " ".join(f"{alpha:.4g}" for alpha in regression.alphas),
            "alphas_widen": regression.widen,
            "alpha_choice": "shared" if regression.share_alpha else "voxel",
            "criterion": regression.criterion,
            "voxel_set": self.panel.voxels.name,
            "shifts": self.sweep.controls.shifts,
        }

    def analysis(
        self,
        partitions: Mapping[tuple[str, str], Control],
        corpus_keys: list[str],
        notes: list[str],
    ) -> Analysis:
        """Return what the results have in common."""
        scoring, study, voxels = self.scoring, self.scoring.study, self.panel.voxels
        used = {subject.name for subject in self.panel.subjects}
        entry, own = study.entry, [each.splits for each in self.panel.subjects]
        stories = list({run.story.key: run.story for run in study.runs}.values())
        clocks = [run.clock for run in study.runs if isinstance(run.clock, Scans)]
        facts = {
            "study": str(study.path.resolve()),
            "shape": entry.shape,
            "unit": study.runs[0].clock.unit,
            "left_out": [name for name in study.participants if name not in used],
            "tr": study.tr,
            "trs": sorted({clock.tr for clock in clocks}),
            "scans": list(own[0].run_rows),
            "first_scan_at": [clock.start for clock in clocks],
            "fold_scans": own[0].stored_sizes(),
            "n_folds": sorted({each.n_train for each in own}),
            "n_rows": [sum(each.sizes()) for each in own],
            "n_censored": sum(len(each.censored) for each in own),
            "censor": entry.censor,
            "test": list(entry.test),
            "stories": [story for story in dict.fromkeys(run.name for run in study.runs) if story],
            "n_cohorts": len(self.panel.cohorts),
            "null_stand_in": any(map(uses_stand_in, own)),
            "ceiling_from_repeats": voxels.from_repeats,
            "n_words": sum(int(story.timings.is_word.sum()) for story in stories),
            "n_marks": sum(int((~story.timings.is_word).sum()) for story in stories),
            "masked": entry.mask is not None,
            "resample": entry.resample,
            "confounds": study.confounds or (["the given confounds"] if entry.confounds else []),
            "designs": [design.key_fields() for design in self.sweep.designs],
            "language": entry.language,
            "regressors": list(study.regressors),
            "block_seconds": BLOCK_SECONDS,
            "share_alpha": scoring.regression.share_alpha,
            "widen": scoring.regression.widen,
            "alphas": scoring.regression.alphas,
            "criterion": scoring.regression.criterion,
            "components": voxels.components,
            "notes": [*study.notes, *notes],
            "hashes": self._hashes(),
        }
        regions = {
            n: np.flatnonzero(np.isin(study.first.channels, at)) for n, at in study.regions.items()
        }
        uses = {*scoring.subject_keys.values(), voxels.key, *voxels.uses, *corpus_keys}
        uses.add(lags_key(self.panel.subjects, scoring.extraction.key))
        uses.update(map(sketch_key, scoring.subject_keys.values()))
        uses.update(*(control.uses() for control in partitions.values()))
        return Analysis(
            scoring.analysis_key(self.panel),
            self.sweep.name,
            study.simulated,
            study.first.space,
            study.first.channels,
            regions,
            voxels.key,
            voxels.name,
            self.sweep.statistics,
            facts,
            [(*pair, control.key) for pair, control in partitions.items()],
            sorted(uses),
            {n: (p.space, p.channels) for n, p in study.participants.items() if study.own_spaces},
        )

    def grid_warnings(self, results: list[Result]) -> list[str]:
        """Name the models whose responsive voxels mostly chose one end of a fixed grid."""
        regression, store = self.scoring.regression, self.scoring.store
        if regression.widen or len(regression.alphas) == 1:
            return []
        piles: dict[int, list[str]] = {}
        # With one feature, as for word rate, alpha cannot change a correlation.
        for result in [each for each in results if each.family not in ("word-rate", "ngram")]:
            (chosen,) = store.read_arrays(result.summaries["scores"], "responsive_by_end").values()
            for end in (0, -1):
                if chosen[end] > _PILE_UP * chosen.sum():
                    piles.setdefault(end, []).append(result.model)
        return [
            f"Most responsive voxels chose the {'largest' if end else 'smallest'} alpha "
            f"({regression.alphas[end]:g}) for {', '.join(names)}. A wider grid may score higher."
            for end, names in piles.items()
        ]

    def _subjects(self, controls: list[Control]) -> list[dict[str, Any]]:
        """Return each subject's columns of `scores.parquet`."""
        columns, voxels = dict[str, Any](), self.panel.voxels
        for control in [control for control in controls if control.columns]:
            found = control.read()
            columns |= {name: found[name] for name in control.columns if name in found}
        if not columns["n_voxels"].any():
            raise InputError("Its features do not vary within every fold, so no voxel has a score.")
        return [
            {"subject": subject.name}
            | {name: values[index].item() for name, values in columns.items()}
            | {"n_left_out": subject.n_channels - len(subject.voxels)}
            | {"voxel_set": voxels.name, "noise_ceiling": voxels.ceilings[subject.name]}
            for index, subject in enumerate(self.panel.subjects)
        ]

    def _libraries(self) -> list[str]:
        """Name those that a score depends on, whatever the model."""
        study, names = self.scoring.study, ["torch", "numpy", "scipy", "ray"]
        if study.entry.resample or (study.first.space.kind == "volume" and not study.entry.mask):
            names.append("nilearn")
        if study.entry.meeg:
            names.append("mne")
        return [*names, "wordfreq"] if self.sweep.controls.gain else names

    def _hashes(self) -> dict[str, str]:
        study, store = self.scoring.study, self.scoring.store
        keys = {
            f"Words of {run.name if study.entry.words else f'run {n}'}": run.story.key
            for n, run in enumerate(study.runs, 1)
        }
        hashes = {name: key.split("/")[1] for name, key in keys.items()}
        for name, participant in study.participants.items():
            hashes[f"Files of subject {name}"] = store.fingerprint(participant.files)
        if corpus := self.scoring.extraction.corpus_key:
            hashes["Corpus"] = corpus.split("/")[1]
        return hashes
