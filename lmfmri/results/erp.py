"""The stored record of an ERP comparison, and the tables that follow from it."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from lmfmri.erp.fit import Fit, read_fit
from lmfmri.erp.loo import total_and_error
from lmfmri.erp.psis import HIGH_K
from lmfmri.erp.settings import NO_PREDICTOR
from lmfmri.results.records import Description
from lmfmri.store import Store
from lmfmri.store.software import join_versions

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
    uses : the keys of the corpus on which models were trained.
    """

    name: str
    simulated: bool
    fits: dict[str, dict[str, str]]
    correlations: dict[str, dict[str, float]]
    described: list[Description]
    facts: dict[str, Any]
    best: str | None = None
    subsets: dict[str, str] = field(default_factory=dict)
    uses: list[str] = field(default_factory=list)

    @property
    def main(self) -> str:
        return next(iter(self.fits))

    @property
    def keys(self) -> list[str]:
        return [key for each in (*self.fits.values(), self.subsets) for key in each.values()]

    def read(self, store: Store, model: str | None = None) -> dict[str, Fit]:
        return {name: read_fit(store, key) for name, key in self.fits[model or self.main].items()}

    def adding(self, older: Self) -> Self:
        """Return this with the older one's other predictors, if the same rows were fitted alike."""
        rows = self._baselines()
        if None in rows.values() or older._baselines() != rows:
            return self
        own = {name for by_name in self.fits.values() for name in by_name}
        fits = {
            model: by_name | {n: key for n, key in older.fits[model].items() if n not in own}
            for model, by_name in self.fits.items()
        }
        correlations = {
            a: {b: r for b, r in row.items() if self._agrees(older, a) and self._agrees(older, b)}
            for a, row in older.correlations.items()
        }
        for name, row in self.correlations.items():
            correlations[name] = correlations.get(name, {}) | row
        software = join_versions([older.facts["software"], self.facts["software"]])
        slopes = [name for name in older.facts.get("item_slopes", []) if name not in own]
        facts = {"software": software, "item_slopes": self.facts["item_slopes"] + slopes}
        merged = replace(
            self,
            fits=fits,
            correlations=correlations,
            described=self.described + [each for each in older.described if each.model not in own],
            facts=self.facts | facts if fits != self.fits else self.facts,
            uses=sorted({*self.uses, *older.uses}),
        )
        if self.best is None and older.best and self._agrees(older, older.best):
            return replace(merged, best=older.best, subsets=older.subsets)
        return merged

    def covers(self, other: Self) -> bool:
        """Whether this has all of the other's fits to the whole data."""
        return all(
            by_name.items() <= self.fits.get(model, {}).items()
            for model, by_name in other.fits.items()
        )

    def intact(self, store: Store) -> Self:
        """Return this without the fits that the store has lost."""
        lost = set(store.missing(self.keys))

        def kept(keys: dict[str, str]) -> dict[str, str]:
            return {name: key for name, key in keys.items() if key not in lost}

        fits = {model: kept(by_name) for model, by_name in self.fits.items()}
        return replace(self, fits=fits, subsets=kept(self.subsets))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """Read a stored one. Release 0.1 had one version per library, and one `corrected`."""
        facts = record["facts"]
        software = {name: [number] for name, number in facts.get("versions", {}).items()}
        described = [
            {"facts": {"corrected": facts.get("corrected")}} | d for d in record["described"]
        ]
        record = record | {"described": described, "facts": {"software": software} | facts}
        return TypeAdapter(cls).validate_python(record)

    @classmethod
    def load_latest(cls, store: Store) -> Self | None:
        return cls.from_json(store.read_json(COMPARISON)) if store.has(COMPARISON) else None

    def save_as_latest(self, store: Store, previous: Self | None) -> None:
        store.write_json(COMPARISON, self.to_json())

    def _baselines(self) -> dict[str, str | None]:
        """Return the keys of the fits without a predictor, which stand for rows and covariates."""
        return {model: by_name.get(NO_PREDICTOR) for model, by_name in self.fits.items()}

    def _agrees(self, older: Self, predictor: str) -> bool:
        """Whether the name means here, if anything, what it meant in the older comparison."""
        own = self.fits[self.main].get(predictor)
        return own is None or own == older.fits[self.main].get(predictor)


def loo_rows(store: Store, comparison: Comparison, model: str | None = None) -> Rows:
    """Rank the predictors by elpd. A fit that did not converge has only its diagnostics."""
    fits = comparison.read(store, model)
    return _rank(
        fits, {name: fit.arrays["item_elpd"] for name, fit in fits.items() if fit.converged}
    )


def component_loo_rows(store: Store, comparison: Comparison) -> Rows:
    """Rank them in each component alone, by the main model. Release 0.1's fits cannot be."""
    fits, rows = comparison.read(store), list[dict[str, Any]]()
    converged = {name: fit.arrays for name, fit in fits.items() if fit.converged}
    if not converged or not all("cell_elpd" in arrays for arrays in converged.values()):
        return []
    for index, component in enumerate(next(iter(fits.values())).levels["component"]):
        cells = {name: arrays["cell_elpd"][:, index] for name, arrays in converged.items()}
        for row in _rank(fits, {name: elpd[np.isfinite(elpd)] for name, elpd in cells.items()}):
            if row["converged"]:
                k = converged[row["predictor"]]["cell_k"][:, index]
                row |= {"max_pareto_k": float(np.nanmax(k)), "n_high_k": int((k > HIGH_K).sum())}
            rows.append({"component": component} | row)
    return rows


def _rank(fits: dict[str, Fit], by_item: dict[str, Any]) -> Rows:
    best, rows = max(by_item.values(), key=np.sum, default=None), []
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
