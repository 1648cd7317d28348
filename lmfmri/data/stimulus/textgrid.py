"""Praat's TextGrid files, in their long, short and chronological text forms.

In all three, only the free-standing numbers and the quoted texts count. The rest is comment.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from lmfmri.data.text.files import read_text
from lmfmri.errors import InputError

_VALUE = re.compile(
    r'"(?P<text>(?:""|[^"]|"(?=[^\s"]))*)"'
    r"|![^\n]*"
    r"|(?<![^\s=])(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?!\S)"
)
_N_TIMES = {"IntervalTier": 2, "TextTier": 1}  # in each entry of such a tier


@dataclass
class Tier:
    """One tier of a TextGrid.

    `entries` are each (start, end, text), or (time, text) in a tier of points.
    """

    kind: str
    name: str
    entries: list[tuple[float | str, ...]] = field(default_factory=list)


class _Values:
    """A file's numbers and texts, taken one at a time. Raises `ValueError` where one is amiss."""

    def __init__(self, text: str) -> None:
        found = (match for match in _VALUE.finditer(text) if match.lastgroup)
        self._left = [_value(match) for match in found][::-1]

    def at_number(self) -> bool:
        return bool(self._left) and isinstance(self._left[-1], float)

    def take[T](self, kind: type[T]) -> T:
        if not self._left or not isinstance(value := self._left.pop(), kind):
            raise ValueError
        return value

    def take_tier(self) -> Tier:
        tier = Tier(self.take(str), self.take(str))
        self.take(float), self.take(float)  # its start and end
        if tier.kind not in _N_TIMES:
            raise ValueError
        return tier

    def take_entry(self, tier: Tier) -> None:
        times = [self.take(float) for _ in range(_N_TIMES[tier.kind])]
        tier.entries.append((*times, self.take(str).strip()))


def read_interval_tiers(path: Path) -> list[Tier]:
    values = _Values(read_text(path))
    try:
        chronological = "chronological" in values.take(str)
        if not chronological and values.take(str) != "TextGrid":
            raise ValueError
        _, _, n_tiers = (values.take(float) for _ in range(3))
        read = _read_chronological if chronological else _read_by_tier
        tiers = read(values, int(n_tiers))
    except ValueError, IndexError:
        raise InputError(
            f"{path} is not a complete TextGrid. Save it from Praat as text."
        ) from None
    return [tier for tier in tiers if tier.kind == "IntervalTier"]


def _read_by_tier(values: _Values, n_tiers: int) -> list[Tier]:
    """Files that were edited later often have more entries than they state."""
    tiers = []
    for _ in range(n_tiers):
        tiers.append(tier := values.take_tier())
        stated = values.take(float)
        while values.at_number() or len(tier.entries) < stated:
            values.take_entry(tier)
    return tiers


def _read_chronological(values: _Values, n_tiers: int) -> list[Tier]:
    tiers = [values.take_tier() for _ in range(n_tiers)]
    while values.at_number():
        values.take_entry(tiers[int(values.take(float)) - 1])
    return tiers


def _value(match: re.Match[str]) -> float | str:
    return float(match["number"]) if match["number"] else match["text"].replace('""', '"')
