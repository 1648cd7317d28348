"""Work that is described here, and launched by the sweep."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Stage(NamedTuple):
    """Calls that can run side by side, each under the key that it stores.

    The `title` is shown meanwhile, and may hold {n} for the number of calls.
    """

    title: str
    calls: Mapping[str, Callable[[], object]]
