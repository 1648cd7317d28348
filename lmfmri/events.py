"""What happens during a sweep, for those that follow it: scoring, `status` and MLflow.

`model` is a model's name in the sweep, without any design. A listener may be called from either of
the driver's two threads, and must return at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

type Curves = dict[str, list[tuple[int, float]]]  # (step, value) pairs by metric


@dataclass(frozen=True)
class Started:
    """Work on a model has begun: its training or, if it needs none, its scoring."""

    model: str


@dataclass(frozen=True)
class Trained:
    """A training has reached `step`. `curves` has all of its losses so far."""

    model: str
    step: int
    n_steps: int
    curves: Curves


@dataclass(frozen=True)
class Checkpointed:
    """The weights of this step are stored."""

    model: str
    step: int


@dataclass(frozen=True)
class Ended:
    """A training is no longer running."""

    model: str


@dataclass(frozen=True)
class Scored:
    """One step of a model has its figures. `row` is its result's name, with the design."""

    model: str
    row: str
    step: int
    figures: dict[str, float]


@dataclass(frozen=True)
class Failed:
    """A `part` of the sweep has failed: a model, a subject or a fit."""

    part: str
    cause: str


type SweepEvent = Started | Trained | Checkpointed | Ended | Scored | Failed
type Listener = Callable[[SweepEvent], None]


class Events:
    """Passes each event on to every listener."""

    def __init__(self, *listeners: Listener) -> None:
        self.listeners = list(listeners)

    def __call__(self, event: SweepEvent) -> None:
        for listener in self.listeners:
            listener(event)

    def fail(self, causes: dict[str, str]) -> None:
        for part, cause in causes.items():
            self(Failed(part, cause))
