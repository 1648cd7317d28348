"""One fit's rows as a sparse matrix.

    amplitude = (a + a_participant + a_class + a_component)
              + (b + b_participant + b_class + b_component) * predictor + noise

The "items" model adds a slope per covariate and component, and an intercept per cell: an item in
one component. Where the predictor varies within cells, each has a slope too.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from lmfmri.arrays import Array, Indices
from lmfmri.erp.settings import NO_PREDICTOR, ModelName
from lmfmri.erp.trials.selection import Trials

GROUPINGS = ("participant", "word_class", "component")
# Those that can have a correlated intercept and slope for each level.
BLOCKS = (*GROUPINGS, "cell")
USUAL_SD = 5.0  # of single trials in microvolts, for which the paper chose its priors
_INTERCEPT_SD, _SLOPE_SD = 1.0, 0.5


@dataclass(frozen=True)
class ErpData:
    """The data of a fit. The predictor and covariates are standardised.

    Attributes
    ----------
    predictor : all zero for the model without one, whose slopes so meet no data.
    codes, levels : each row's level, and the levels' names, for the groupings and for "item".
    by_item : whether whole items are left out, and not single rows.
    centre, unit : the priors are for `(amplitude - centre) / unit`.
    """

    amplitude: Array
    predictor: Array
    covariates: dict[str, Array]
    codes: dict[str, Indices]
    levels: dict[str, list[str]]
    by_item: bool
    centre: float = 0.0
    unit: float = 1.0

    def standardised(self) -> ErpData:
        """Return this in the unit of the priors."""
        return replace(self, amplitude=(self.amplitude - self.centre) / self.unit, centre=0, unit=1)

    @cached_property
    def cell_codes(self) -> tuple[Indices, Indices]:
        """Each cell's flat place in (items, components), and each row's cell."""
        pairs = self.codes["item"] * len(self.levels["component"]) + self.codes["component"]
        return np.unique(pairs, return_inverse=True)

    @cached_property
    def has_item_slopes(self) -> bool:
        _, cell = self.cell_codes
        means = np.bincount(cell, self.predictor) / np.bincount(cell)
        return self.by_item and bool(np.abs(self.predictor - means[cell]).max() > 1e-6)

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(repr([self.levels, list(self.covariates), self.by_item]).encode())
        for array in (self.amplitude, self.predictor, *self.covariates.values()):
            digest.update(array.tobytes())
        for codes in self.codes.values():
            digest.update(codes.tobytes())
        return digest.hexdigest()

    @property
    def groupings(self) -> list[str]:
        """A grouping with one level would only repeat the global terms."""
        return [name for name in GROUPINGS if len(self.levels[name]) > 1]

    @property
    def columns(self) -> dict[str, slice]:
        """A grouping's columns are its levels' intercepts and then their slopes."""
        sizes = {"intercept": 1, "slope": 1}
        sizes["covariates"] = len(self.covariates) * len(self.levels["component"])
        sizes |= {name: 2 * len(self.levels[name]) for name in self.groupings}
        ends = np.cumsum(list(sizes.values())).tolist()
        return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}

    @property
    def fixed_sds(self) -> Array:
        """The prior scales of the columns before the groupings'."""
        n = self.columns["covariates"].stop - 2
        return np.array([_INTERCEPT_SD, _SLOPE_SD, *[self.amplitude.std()] * n])

    def matrix(self) -> sparse.csr_array:
        """Return (rows, coefficients), without the cells."""
        ones, single = np.ones(len(self.amplitude)), np.zeros_like(self.codes["item"])
        terms = [(single, ones), (single, self.predictor)]
        terms += [(self.codes["component"], values) for values in self.covariates.values()]
        terms += [(self.codes[g], v) for g in self.groupings for v in (ones, self.predictor)]
        return sparse.hstack([indicator(*term) for term in terms], format="csr")

    def cells(self) -> sparse.csr_array:
        """Return a column for each cell's intercept, and then for any slopes.

        With one row in each, cells are only noise, and there are none.
        """
        distinct, codes = self.cell_codes
        if not self.by_item or len(distinct) == len(codes):
            return sparse.csr_array((len(codes), 0))
        intercepts = indicator(codes, np.ones(len(codes)))
        if not self.has_item_slopes:
            return intercepts
        return sparse.hstack([intercepts, indicator(codes, self.predictor)], format="csr")


def make_data(trials: Trials, predictor: str, model: ModelName) -> ErpData:
    amplitude, labels = trials.rows["amplitude"].to_numpy(np.float64), (*GROUPINGS, "item")
    covariates = trials.covariates.items() if model == "items" else []
    data = ErpData(
        amplitude,
        0 * amplitude if predictor == NO_PREDICTOR else _standardise(trials.predictors[predictor]),
        {name: _standardise(values) for name, values in covariates},
        {label: trials.codes(label) for label in labels},
        {label: trials.levels(label) for label in labels},
        by_item=model == "items",
    )
    if model == "paper":
        return data
    return replace(data, centre=float(amplitude.mean()), unit=float(amplitude.std()) / USUAL_SD)


def indicator(codes: Indices, values: Array) -> sparse.csr_array:
    """Return (rows, levels), with each row's value under its level."""
    return sparse.csr_array((values, codes, np.arange(len(codes) + 1)))


def _standardise(column: Any) -> Array:
    values = np.asarray(column, dtype=np.float64)
    return np.asarray((values - values.mean()) / (values.std() or 1))
