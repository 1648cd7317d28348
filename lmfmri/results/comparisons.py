"""Whether one model is better than another, allowing for listeners, story and seeds."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lmfmri.errors import InputError
from lmfmri.results.erp import Rows
from lmfmri.results.records import Result
from lmfmri.stats.paired import Estimate, Spread, estimate, holm

MEASURES = ("brain_score", "gain")
COLUMNS = ["a", "b", "measure", "difference", "low", "high", "p", "p_corrected"]
MAX_MODELS_FOR_ALL_PAIRS = 40


class Difference(NamedTuple):
    """A minus B, with its 95% interval and its two-sided p, not corrected for other pairs."""

    difference: float
    low: float
    high: float
    p: float


class Comparer:
    """Tests weighted sums of some results, best first."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._results = {result.model: result for result in results}
        self.seeds: dict[str, list[Result]] = {}  # by the name that they share
        for result in results:
            self.seeds.setdefault(result.without_seed(), []).append(result)

    def compare(self, a: str, b: str, measure: str) -> Difference:
        """Test `a` minus `b`.

        Each name is a model's or, if none has it, stands for the mean over its seeds.
        """
        if measure not in MEASURES:
            raise InputError(f"measure must be brain_score or gain; found {measure!r}.")
        weights: dict[str, float] = {}
        for name, sign in ((a, 1), (b, -1)):
            members = [self._results[name]] if name in self._results else self.seeds.get(name)
            if not members:
                known = ", ".join(sorted(self._results)) or "none"
                raise InputError(f"There is no model {name!r}; the models are {known}.")
            for each in members:
                if not (each.folds and each.has(measure)):
                    raise InputError(f"{each.model} has no {measure} by fold. Score it again.")
                weights[each.model] = weights.get(each.model, 0) + sign / len(members)
        return Difference(*self.estimate(weights, measure)[:4])

    def estimate(self, weights: Mapping[str, float], measure: str) -> Estimate:
        """Estimate a weighted sum. A model with several seeds brings their spread along."""
        terms = [(self._results[name], weight) for name, weight in weights.items()]
        if all(result.folds for result, _ in terms):
            total = np.sum([weight * result.by_fold(measure) for result, weight in terms], axis=0)
        else:
            total = np.sum([weight * result.column(measure) for result, weight in terms], axis=0)
        spreads = []
        for shared in dict.fromkeys(result.without_seed() for result, _ in terms):
            own = np.array([weights.get(each.model, 0) for each in self.seeds[shared]])
            means = [each.mean(measure) for each in self.seeds[shared] if each.has(measure)]
            # Between two seeds of one model, the seed is the very thing that is compared.
            if len(means) > 1 and abs(own.sum()) > 1e-9:
                spreads.append(Spread(float(np.var(means, ddof=1) * (own @ own)), len(means) - 1))
        return estimate(total, spreads)

    def rows(self, asked: Sequence[tuple[str, str]]) -> Rows:
        """Compare every pair or, of very many models, each with the best and those `asked` for.

        The correction is always for every pair, since the best was picked by these same scores.
        """
        rows: Rows = []
        for measure in MEASURES:
            names = [
                name for name, each in self._results.items() if each.folds and each.has(measure)
            ]
            pairs = _pairs(names, asked)
            found = [self.estimate({a: 1, b: -1}, measure) for a, b in pairs]
            corrected = holm(
                np.array([each.p for each in found]), len(names) * (len(names) - 1) // 2
            )
            for pair, each, p in zip(pairs, found, corrected.tolist(), strict=True):
                rows.append(dict(zip(COLUMNS, (*pair, measure, *each[:4], p), strict=True)))
        return rows


def _pairs(names: list[str], asked: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the pairs to compare, each with its better model first."""
    if len(names) <= MAX_MODELS_FOR_ALL_PAIRS:
        return list(combinations(names, 2))
    rank = {name: place for place, name in enumerate(names)}
    others = [(a, b) for a, b in asked if a != b and a in rank and b in rank]
    ordered = [(a, b) if rank[a] < rank[b] else (b, a) for a, b in others]
    return list(dict.fromkeys([*((names[0], other) for other in names[1:]), *ordered]))
