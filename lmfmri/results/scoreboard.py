"""The brain scores that one report shows: an analysis, and the models scored under it."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from pydantic import TypeAdapter

from lmfmri.results.analysis import Analysis
from lmfmri.results.records import Result
from lmfmri.store import Store, make_key

LATEST = "latest.json"
_RESULT = TypeAdapter(Result)


@dataclass(frozen=True)
class Scoreboard:
    """Results that can be compared, since they share their data and settings.

    Attributes
    ----------
    results : best first.
    listed : the models that each sweep scored, by the sweep's name.
    failed : the parts of the last sweep that failed.
    """

    analysis: Analysis
    results: list[Result]
    listed: dict[str, list[str]]
    failed: list[str]

    def __post_init__(self) -> None:
        self.results.sort(key=_rank)

    @property
    def name(self) -> str:
        return self.analysis.name

    @property
    def by_name(self) -> dict[str, Result]:
        return {result.model: result for result in self.results}

    def adding(self, older: Self) -> Self:
        """Return this with the older one's models, contrasts and partitions, where they belong.

        Of two results under one name the newer stays, unless the older has all of it and more.
        """
        if older.analysis.key != self.analysis.key:
            return self
        results, olds = self.by_name, older.by_name
        for name, old in olds.items():
            new = results.get(name)
            if name not in self.failed and (not new or (old.covers(new) and not new.covers(old))):
                results[name] = old
        same = {name for name in olds.keys() & results if results[name].source == olds[name].source}
        own, other = self.analysis, older.analysis
        partitions = {each[:2]: each for each in other.partitions if set(each[:2]) <= same}
        partitions |= {each[:2]: each for each in own.partitions}
        contrasts = tuple(dict.fromkeys(other.statistics.contrasts + own.statistics.contrasts))
        analysis = replace(
            own,
            partitions=list(partitions.values()),
            statistics=own.statistics.model_copy(update={"contrasts": contrasts}),
            uses=sorted({*own.uses, *other.uses}),
        )
        listed = {
            name: list(dict.fromkeys(older.listed.get(name, []) + self.listed.get(name, [])))
            for name in older.listed | self.listed
        }
        return replace(self, analysis=analysis, results=list(results.values()), listed=listed)

    def covers(self, other: Self) -> bool:
        """Whether this shows all that the other does."""
        own, mine, theirs = self.by_name, self.analysis, other.analysis
        return (
            mine.key == theirs.key
            and all(r.model in own and own[r.model].covers(r) for r in other.results)
            and {each[:2] for each in theirs.partitions} <= {each[:2] for each in mine.partitions}
            and set(theirs.statistics.contrasts) <= set(mine.statistics.contrasts)
        )

    def intact(self, store: Store) -> Self:
        """Return this without whatever has lost its stored arrays."""
        needed = {r.model: [self.analysis.voxels, *r.summaries.values()] for r in self.results}
        lost = set(store.missing(key for keys in needed.values() for key in keys))
        partitions = [each for each in self.analysis.partitions if store.has(each[2])]
        return replace(
            self,
            analysis=replace(self.analysis, partitions=partitions),
            results=[result for result in self.results if lost.isdisjoint(needed[result.model])],
        )

    def to_json(self) -> dict[str, Any]:
        results = [asdict(result) for result in self.results]
        return self._heading() | {"results": results}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        record = dict(record)
        results, listed, failed = (record.pop(name) for name in ("results", "listed", "failed"))
        analysis = Analysis.from_json(record)
        return cls(analysis, [_read_result(each, analysis) for each in results], listed, failed)

    @classmethod
    def load_latest(cls, store: Store) -> Self | None:
        if not store.has(LATEST):
            return None
        record = store.read_json(LATEST)
        results = [
            each
            for each in store.place.map(store.read_json, store.keys("result"))
            if each["analysis"] == record["key"] and each["model"] not in record["failed"]
        ]
        return cls.from_json(record | {"results": results})

    def save_as_latest(self, store: Store, previous: Self | None) -> None:
        """Store these as the latest, a result to an entry, so that damage costs only one."""
        before = previous.by_name if previous else {}
        for name, result in self.by_name.items():
            if result is not before.get(name):
                store.write_json(result_key(name), asdict(result))
        store.write_json(LATEST, self._heading())
        for name in before.keys() - self.by_name:
            store.remove(result_key(name))

    def _heading(self) -> dict[str, Any]:
        return self.analysis.to_json() | {"listed": self.listed, "failed": self.failed}


def result_key(model: str) -> str:
    return make_key("result", model=model)


def _rank(result: Result) -> tuple[float, str]:
    return math.inf if math.isnan(result.brain_score) else -result.brain_score, result.model


def _read_result(record: dict[str, Any], analysis: Analysis) -> Result:
    """Read a stored result. Release 0.1 kept its facts with the analysis."""
    if "facts" not in record:
        shared = analysis.facts
        facts = {
            "sample": shared.get("sample"),
            "corpus_bytes": shared.get("corpus_bytes", {}).get(record["params"].get("corpus")),
            "software": {name: [number] for name, number in shared.get("versions", {}).items()},
        }
        record = record | {"facts": facts}
    return _RESULT.validate_python(record)
