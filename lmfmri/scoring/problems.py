"""Units of scoring: a problem is one ridge fit, and a batch is the voxels put through it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from lmfmri.arrays import Arrays
from lmfmri.data.subject import Shard
from lmfmri.encoding.alphas import Criterion
from lmfmri.encoding.splits import Splits
from lmfmri.store import Store, make_key
from lmfmri.store.keys import GAIN_VERSION

if TYPE_CHECKING:
    from lmfmri.scoring.scorer import Fitter

_BUNDLE_VOXELS = 1024


@dataclass(frozen=True)
class Problem:
    """One ridge fit that many voxels share.

    Attributes
    ----------
    design : the key of the model's stored design.
    trim : the scans left out at each end of each run.
    nuisance : the key of the nuisance design, if the gain is wanted too.
    layer : the only layer of the design to use.
    partner, ratio : the key of a second design, and its kernel's trace over the first's.
    """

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


class Refit(ABC):
    """A batch whose responses a control changes before they are fitted, as for a null."""

    kind: ClassVar[str] = "null"

    @property
    @abstractmethod
    def name(self) -> str:
        """Its file among the problem's results. It begins with the hash of its voxels' entry."""

    @property
    @abstractmethod
    def cost(self) -> int:
        """The voxels' worth of work that it is, for sharing the work out."""

    @property
    @abstractmethod
    def splits(self) -> Splits:
        """The folds of its responses."""

    @abstractmethod
    def score(self, fitter: Fitter) -> Arrays: ...


type Batch = Shard | Refit
type Work = Mapping[Problem, Sequence[Batch]]


def bundles(shards: Iterable[Shard], n_voxels: float = _BUNDLE_VOXELS) -> Iterator[list[Shard]]:
    """Put small shards together, since a few voxels take as long to score as hundreds."""
    bundle: list[Shard] = []
    for shard in shards:
        is_full = sum(each.cost for each in bundle) + shard.cost > n_voxels
        if bundle and (is_full or shard.splits != bundle[0].splits):
            yield bundle
            bundle = []
        bundle.append(shard)
    if bundle:
        yield bundle


@dataclass(frozen=True)
class Regression:
    """The ridge settings that all problems share, and the keys of their results."""

    alphas: list[float]
    criterion: Criterion
    widen: bool
    share_alpha: bool

    def key_fields(self) -> list[object]:
        """Return the settings. The folds are in the subjects' tags."""
        fields: list[object] = [self.alphas, self.criterion, self.widen]
        return [*fields, "shared"] if self.share_alpha else fields

    def group_key(self, problem: Problem, kind: str = Shard.kind) -> str:
        """Return the folder of a problem's batches, so that one listing finds those done."""
        fields: dict[str, object] = {"problem": list(problem.key_fields().values())}
        if problem.nuisance:
            fields["version"] = GAIN_VERSION
        return make_key(kind, **fields, ridge=self.key_fields())

    def missing(self, store: Store, problem: Problem, batches: Sequence[Batch]) -> list[Batch]:
        kinds = {batch.kind for batch in batches}
        stored = {name for k in kinds for name in store.place.files(self.group_key(problem, k))}
        return [batch for batch in batches if batch.name not in stored]

    def keys(self, problem: Problem, batches: Sequence[Batch]) -> list[str]:
        groups = {kind: self.group_key(problem, kind) for kind in {each.kind for each in batches}}
        return [f"{groups[batch.kind]}/{batch.name}" for batch in batches]
