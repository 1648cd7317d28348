"""Units of scoring: a problem is a set of operators, and a part is the voxels put through it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from lmfmri.data.study import Fold
from lmfmri.data.subjects import Shard
from lmfmri.encoding.alphas import Criterion
from lmfmri.store import Store, make_key

_BUNDLE_VOXELS = 1024


@dataclass(frozen=True)
class Problem:
    """A stored design or one `layer` of it; with the `nuisance`, or `ratio` times a `partner`."""

    design: str
    trim: int
    nuisance: str | None = None
    layer: int | None = None
    partner: str | None = None
    ratio: float | None = None

    def key_fields(self) -> dict[str, str | float | None]:
        """Return the fields by name. Their order is part of the shards' keys."""
        return {
            "design": self.design,
            "trim": self.trim,
            "nuisance": self.nuisance,
            "layer": self.layer,
            "partner": self.partner,
            "ratio": self.ratio,
        }


@dataclass(frozen=True)
class Shifted:
    """The draws `start:stop` of a stored sample of voxels, shifted in time."""

    kind: ClassVar[str] = "null"
    cost: ClassVar[int] = 0  # a null alone is not worth another actor's operators

    sample: str
    start: int
    stop: int

    @cached_property
    def name(self) -> str:
        return f"{self.sample.partition('/')[2]}-{self.start}-{self.stop}"


@dataclass(frozen=True)
class Permuted:
    """A shard, with its blocks of scans reordered that many times."""

    kind: ClassVar[str] = "null"

    shard: Shard
    n_draws: int
    block: int

    @cached_property
    def name(self) -> str:
        return f"{self.shard.name}-{self.n_draws}-{self.block}"

    @property
    def cost(self) -> int:
        return self.shard.cost * self.n_draws


type Part = Shard | Shifted | Permuted


def bundles(shards: Iterable[Shard], n_voxels: float = _BUNDLE_VOXELS) -> Iterator[list[Shard]]:
    """Put small shards together, since a few voxels take as long to score as hundreds."""
    bundle: list[Shard] = []
    for shard in shards:
        if bundle and sum(each.cost for each in bundle) + shard.cost > n_voxels:
            yield bundle
            bundle = []
        bundle.append(shard)
    if bundle:
        yield bundle


@dataclass(frozen=True)
class Regression:
    """The ridge settings that change a result. `n_scans` is per run."""

    folds: list[Fold]
    n_scans: list[int]
    alphas: list[float]
    criterion: Criterion
    widen: bool

    @property
    def settings(self) -> list[object]:
        return [self.alphas, self.criterion, self.widen]

    def kept(self, trim: int) -> list[slice]:
        """Return each fold's scans, counted in its run."""
        return [fold.kept(self.n_scans[fold.run], trim) for fold in self.folds]

    def group_key(self, problem: Problem, kind: str = Shard.kind) -> str:
        """A problem's parts lie together, so that one listing finds those that are done."""
        return make_key(kind, problem=list(problem.key_fields().values()), ridge=self.settings)

    def missing(self, store: Store, problem: Problem, parts: Sequence[Part]) -> list[Part]:
        kinds = {part.kind for part in parts}
        stored = {name for k in kinds for name in store.place.files(self.group_key(problem, k))}
        return [part for part in parts if part.name not in stored]

    def keys(self, problem: Problem, parts: Sequence[Part]) -> list[str]:
        groups = {kind: self.group_key(problem, kind) for kind in {part.kind for part in parts}}
        return [f"{groups[part.kind]}/{part.name}" for part in parts]
