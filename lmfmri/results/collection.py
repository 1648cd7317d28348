"""`Results`, which users, the report, the console and MLflow all read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import pandas

from lmfmri.arrays import Arrays
from lmfmri.encoding.alphas import responsive_r
from lmfmri.errors import InputError
from lmfmri.results import tables
from lmfmri.results.analysis import Analysis
from lmfmri.results.comparisons import COLUMNS, Comparer, Difference
from lmfmri.results.contrasts import Contrast, find_contrasts
from lmfmri.results.earlier import earlier_key, load_earlier
from lmfmri.results.erp import Comparison, Rows
from lmfmri.results.maps import Maps
from lmfmri.results.records import Result
from lmfmri.results.scoreboard import Scoreboard
from lmfmri.stats.group import MIN_SUBJECTS, Statistics
from lmfmri.stats.paired import estimate
from lmfmri.store import Store
from lmfmri.store.places import split_output
from lmfmri.terminal import note

_MAX_SHARE = 1.2  # the ceiling is an underestimate, so a model may pass it by a little


@dataclass(frozen=True, repr=False)
class Results(Sequence[Result]):
    """The results in one output folder: a sequence of `Result`, best first, with tables and maps.

    Attributes
    ----------
    earlier : the folder's results of other data or settings, by the number of their folder.
    folder : where these are shown within the output; empty for the latest.
    """

    store: Store
    scoreboard: Scoreboard | None = None
    comparison: Comparison | None = None
    earlier: dict[int, Results] = field(default_factory=dict)
    folder: str = ""

    @classmethod
    def open(cls, out: str | Path, **statistics: Any) -> Self:
        """Read an output folder or s3:// address. `statistics` replace those of its sweep."""
        results = cls.load(Store(split_output(out)[1], create=False), statistics)
        if not results.name:
            raise InputError(f"{out} holds no results. Give the --out folder of a finished sweep.")
        return results

    @classmethod
    def load(cls, store: Store, statistics: dict[str, Any]) -> Self:
        earlier: dict[int, Results] = {}
        for number, record in load_earlier(store).items():
            own = cls(store, record) if isinstance(record, Scoreboard) else cls(store, None, record)
            if (whole := replace(own, folder=earlier_key(number))._intact({})).name:
                earlier[number] = whole
        latest = cls(store, Scoreboard.load_latest(store), Comparison.load_latest(store), earlier)
        return latest._intact(statistics)

    @overload
    def __getitem__(self, index: int | str) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | str | slice) -> Result | list[Result]:
        """Return a result by its rank or its model's name."""
        if not isinstance(index, str):
            return self._ranked[index]
        if index not in self._by_name:
            known = ", ".join(sorted(self._by_name)) or "none"
            raise InputError(f"There is no model {index!r}; the models are {known}.")
        return self._by_name[index]

    def __len__(self) -> int:
        return len(self._ranked)

    def __repr__(self) -> str:
        label = " on SIMULATED data" if self.simulated else ""
        heading = f"Results of {self.name!r}{label}"
        if not self:
            return f"{heading}\n{self.erp.iloc[:, :5]}" if self.comparison else "No results"
        return f"{heading}\n{self.table('models')[['model', 'brain_score', 'low', 'high']]}"

    @property
    def name(self) -> str:
        """The name of the last sweep, or nothing if there are no results."""
        return next((each.name for each in (self.scoreboard, self.comparison) if each), "")

    @property
    def simulated(self) -> bool:
        return any(each.simulated for each in (*self[:1], self.comparison) if each)

    @property
    def scores(self) -> pandas.DataFrame:
        """One row per model and subject, as in `scores.parquet`."""
        return pandas.DataFrame(tables.score_rows(self))

    @property
    def erp(self) -> pandas.DataFrame:
        """The ERP predictors, best first, as in `erp_loo.parquet`."""
        return self.table("erp_loo") if self.comparison else pandas.DataFrame()

    @property
    def table_names(self) -> list[str]:
        """The tables that these results allow. One may still have no rows."""
        return list(self._builders)

    def table(self, name: str) -> pandas.DataFrame:
        """Return a table of the report. See docs/results-in-python.md for their names."""
        if name not in self._builders:
            raise InputError(f"There is no table {name!r}; try {', '.join(self._builders)}.")
        if name not in self._built:
            self._built[name] = pandas.DataFrame(self._builders[name]())
        return self._built[name].copy()

    def map(self, model: str, subject: str | None = None, measure: str = "r") -> Any:
        """Return one subject's "r" or "gain" in each voxel or, with no subject, their mean.

        That is a nibabel image for a study of images, or one for each of two hemispheres' files.
        Otherwise it is an array: (sensors, latencies) for EEG and MEG.
        NaN is outside the mask or missing.
        """
        return self.maps.image(self[model], subject, measure)

    def compare(
        self, a: str, b: str, measure: str = "brain_score", subject: str | None = None
    ) -> Difference:
        """Test model `a` minus model `b` in "brain_score" or "gain": in all subjects, or in one."""
        if subject is None:
            return self.comparer.compare(a, b, measure)
        return Comparer([result.of_subject(subject) for result in self]).compare(a, b, measure)

    @property
    def comparisons(self) -> pandas.DataFrame:
        """The tests of pairs of models, as in `comparisons.parquet`."""
        table = self.table("comparisons") if self else pandas.DataFrame()
        return table if len(table) else pandas.DataFrame(columns=COLUMNS)

    @cached_property
    def ceiling_problem(self) -> str | None:
        """Why scores are not given as shares of the noise ceiling, if they are not."""
        best = self[0]
        facts, ceilings = self.analysis.facts, best.column("noise_ceiling")
        n_scans = sum(facts.get("n_rows") or len(ceilings) * facts["fold_scans"])
        if len(ceilings) == 1 and not best.has("noise_ceiling"):
            return "One subject has no noise ceiling, unless a test story has repeats."
        if n_lacking := int(np.isnan(ceilings).sum()):
            return (
                f"{n_lacking} of {len(ceilings)} subjects have no noise ceiling, which takes "
                "repeats of a test story, or other subjects with the same runs to compare with."
            )
        ceiling = estimate(ceilings)
        is_steady = len(ceilings) < MIN_SUBJECTS and facts.get("ceiling_from_repeats")
        if not (
            ceiling.value > responsive_r(n_scans) and (is_steady or ceiling.low > ceiling.value / 2)
        ):
            return f"The noise ceiling ({ceiling.value:.3f}) is too uncertain to divide by."
        if best.brain_score > _MAX_SHARE * ceiling.value:
            return (
                f"The best score is well above the noise ceiling ({ceiling.value:.3f}), so these "
                "data give no usable ceiling."
            )
        return None

    def share_of_ceiling(self, score: float) -> float:
        """Divide a score by the group's ceiling. One subject's is too noisy to divide by."""
        return math.nan if self.ceiling_problem else score / self[0].ceiling

    @cached_property
    def comparer(self) -> Comparer:
        return Comparer(self._ranked)

    @property
    def analysis(self) -> Analysis:
        if self.scoreboard is None:
            raise InputError("These results have no brain scores.")
        return self.scoreboard.analysis

    @cached_property
    def maps(self) -> Maps:
        return Maps(self)

    @cached_property
    def contrasts(self) -> list[Contrast]:
        return find_contrasts(self._ranked, self.analysis.statistics.contrasts)

    def summaries(self, kind: str) -> dict[str, Arrays]:
        """Return what a control has stored, for each model that has it."""
        keys = {result.model: result.summaries.get(kind) for result in self}
        stored = {model: self.store.read_arrays(key) for model, key in keys.items() if key}
        return {model: arrays for model, arrays in stored.items() if arrays}

    @property
    def _ranked(self) -> list[Result]:
        return self.scoreboard.results if self.scoreboard else []

    @cached_property
    def _by_name(self) -> dict[str, Result]:
        return {result.model: result for result in self._ranked}

    @cached_property
    def _builders(self) -> dict[str, Callable[[], Rows]]:
        return tables.table_builders(self)

    @cached_property
    def _built(self) -> dict[str, pandas.DataFrame]:
        return {}

    def _intact(self, statistics: dict[str, Any]) -> Self:
        """Leave out what has lost its arrays, and add the contrasts that `report` was asked for."""
        store, comparison = self.store, self.comparison
        if comparison and store.missing(comparison.keys):
            note(f"The ERP comparison of {comparison.name} is not shown. Run that again.")
            comparison = None
        if self.scoreboard is None:
            return replace(self, comparison=comparison)
        intact = self.scoreboard.intact(store)
        names = intact.by_name.keys()
        if lost := sorted(self._by_name.keys() - names):
            report = Path(self.folder, "report.html")
            note(f"Left out of {report} until they are scored again: {', '.join(lost)}.")
        asked = sorted(tuple(store.read_json(key)) for key in store.keys("contrast"))
        pairs = dict.fromkeys([*self.analysis.statistics.contrasts, *asked])
        settings = dict(self.analysis.statistics) | statistics
        settings["contrasts"] = [pair for pair in pairs if set(pair) <= names]
        analysis = replace(intact.analysis, statistics=Statistics(**settings))
        scoreboard = replace(intact, analysis=analysis) if names else None
        return replace(self, scoreboard=scoreboard, comparison=comparison)
