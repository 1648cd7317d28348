"""Work that is described here, and launched by the sweep."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Stage(NamedTuple):
    """Calls that can run side by side, each under the key that it stores.

    The `title` is shown meanwhile, and may hold {n} for the number of calls.
    """

    title: str
    calls: Mapping[str, Callable[[], object]]


def side_by_side(sequences: list[list[Stage]]) -> list[Stage]:
    """Join the stages that have one title, from sequences that do not depend on each other."""
    joined: dict[str, dict[str, Callable[[], object]]] = {}
    for title, calls in (stage for stages in sequences for stage in stages):
        joined.setdefault(title, {}).update(calls)
    return [Stage(*each) for each in joined.items()]
