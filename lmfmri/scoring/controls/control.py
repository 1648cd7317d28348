"""The base of every control. See docs/families.md to add one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from lmfmri.arrays import Arrays
from lmfmri.data.subject import Shard
from lmfmri.scoring.panel import Panel
from lmfmri.scoring.problems import Problem, Work
from lmfmri.scoring.stage import Stage
from lmfmri.store import make_key

if TYPE_CHECKING:
    from lmfmri.scoring.controls import Controls


@dataclass(frozen=True)
class Control(ABC):
    """One thing to find out about one model: the ridge fits that it takes, and their summary.

    Attributes
    ----------
    kind : the summary's name in a result, and part of its key.
    columns : those arrays of the summary that have a value for each subject. They become columns
        of `scores.parquet`, and their means become metrics in MLflow.
    problem : the model's own fit.
    """

    kind: ClassVar[str]
    columns: ClassVar[tuple[str, ...]] = ()
    needs_layers: ClassVar[bool] = False
    may_thin: ClassVar[bool] = False

    panel: Panel
    settings: Controls
    problem: Problem

    @classmethod
    def stages(cls, panel: Panel, settings: Controls) -> list[Stage]:
        """Return any work that all models share, which is done first."""
        return []

    @property
    def is_thinned(self) -> bool:
        """Whether it scores only the voxel set. See `lmfmri.scoring.thinning`."""
        return self.may_thin and not self.settings.whole_maps and self.panel.can_be_thinned

    @property
    def shards(self) -> list[Shard]:
        return self.panel.thinned_shards if self.is_thinned else self.panel.shards

    def key_fields(self) -> list[Any]:
        """Return all that can change the summary, besides the panel."""
        return [self.problem.key_fields()]

    def work(self) -> Work:
        """Return the batches to score. The model's design is stored by now."""
        return {self.problem: self.shards}

    @abstractmethod
    def summarise(self) -> Arrays:
        """Reduce the scored batches, which `panel.read` gives, to the arrays to keep."""

    def add_to(self, record: dict[str, Any]) -> None:  # noqa: B027
        """Put what else the summary says into a result's `p_values`, `curves` or `facts`."""

    @cached_property
    def key(self) -> str:
        about = [*self.key_fields(), "thinned"] if self.is_thinned else self.key_fields()
        return make_key("summary", kind=self.kind, about=about, of=self.panel.key)

    def store_summary(self) -> None:
        self.panel.store.write_arrays(self.key, self.summarise())

    def read(self, *names: str) -> Arrays:
        return self.panel.store.read_arrays(self.key, *names)

    def uses(self) -> list[str]:
        """Return the keys of the summary and all that it is made from, which `clean` keeps."""
        keys = [self.key]
        for problem, batches in self.work().items():
            kinds = {batch.kind for batch in batches}
            keys += [self.panel.regression.group_key(problem, kind) for kind in kinds]
            keys += filter(None, [problem.design, problem.nuisance, problem.partner])
        return keys
