"""The stored record of a folder's latest ERP comparison, and the tables that follow from it."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from lmfmri.erp.fit import Fit, read_fit
from lmfmri.erp.loo import total_and_error
from lmfmri.report.results import Description
from lmfmri.store import Store

type Rows = list[dict[str, Any]]

COMPARISON = "comparison.json"


@dataclass(frozen=True)
class Comparison:
    """Predictors, each fitted to the same rows.

    Attributes
    ----------
    fits : the fits' keys by ERP model, the main one first, and then by predictor.
    described : the language models whose surprisal is a predictor.
    subsets : the keys of the main model's refits of the `best` predictor, by what they kept.
    """

    name: str
    simulated: bool
    fits: dict[str, dict[str, str]]
    correlations: dict[str, dict[str, float]]
    described: list[Description]
    facts: dict[str, Any]
    best: str | None = None
    subsets: dict[str, str] = field(default_factory=dict)

    @property
    def main(self) -> str:
        return next(iter(self.fits))

    @property
    def keys(self) -> list[str]:
        return [key for each in (*self.fits.values(), self.subsets) for key in each.values()]

    def read(self, store: Store, model: str | None = None) -> dict[str, Fit]:
        return {name: read_fit(store, key) for name, key in self.fits[model or self.main].items()}

    def save(self, store: Store) -> None:
        store.write_json(COMPARISON, asdict(self))


def load_comparison(store: Store) -> Comparison:
    record = store.read_json(COMPARISON)
    return Comparison(**record | {"described": [Description(**d) for d in record["described"]]})


def loo_rows(store: Store, comparison: Comparison, model: str | None = None) -> Rows:
    """Best first. A fit that did not converge has its diagnostics and no result."""
    fits, rows = comparison.read(store, model), []
    by_item = {name: fit.arrays["item_elpd"] for name, fit in fits.items() if fit.converged}
    best = max(by_item.values(), key=np.sum, default=None)
    for name, fit in fits.items():
        figures = [math.nan] * 4
        if fit.converged:
            figures = [*total_and_error(by_item[name]), *total_and_error(by_item[name] - best)]
        named = dict(zip(("elpd", "se", "elpd_diff", "dse"), figures, strict=True))
        rows.append({"predictor": name, **named, **fit.diagnostics})
    return sorted(rows, key=lambda row: -row["elpd"] if row["converged"] else math.inf)


def effect_rows(fits: dict[str, Fit], grouping: str = "component") -> Rows:
    """Each level's total slope, and the paper's offset from the common slope."""
    rows = []
    for name, fit in fits.items():
        for n, level in enumerate(fit.levels[grouping] if "pooled" in fit.arrays else []):
            total, offset = (fit.arrays[f"{grouping}_{kind}"][:, n] for kind in ("slope", "offset"))
            low, high = np.quantile(total, [0.025, 0.975])
            figures = {"mean": total.mean(), "sd": total.std(), "low": low, "high": high}
            figures |= {"offset": offset.mean(), "offset_sd": offset.std()}
            rows.append(
                {"predictor": name, grouping: level} | {k: float(v) for k, v in figures.items()}
            )
    return rows
