"""The specification of a sweep."""

import builtins
import os
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    InstanceOf,
    NonNegativeInt,
    PositiveFloat,
    Tag,
    model_validator,
)

from lmfmri.actors.resources import Resources
from lmfmri.corpus.settings import Corpus
from lmfmri.encoding.alphas import Criterion
from lmfmri.encoding.shared_response import DEFAULT_COMPONENTS
from lmfmri.erp.settings import Erp
from lmfmri.models.functions import FromFunction, FromModule, InMemory
from lmfmri.models.names import ModelId
from lmfmri.models.sources import Precision
from lmfmri.scoring.controls import Controls
from lmfmri.scoring.design import Design, design_labels
from lmfmri.settings import Settings
from lmfmri.stats.group import Statistics
from lmfmri.training.settings import Ngram, Training, parse_ngram

if TYPE_CHECKING:
    from lmfmri.results import Results

PAPER_DESIGN = Design(context_sentences=20, positions="raw")
# Its delays are of 1 to 4 scans, with each scan sampled at its middle.
LEBEL_DESIGN = Design(
    pooling="last",
    positions="raw",
    event="midpoint",
    hrf="fir",
    delays=(1, 3, 5, 7),
    standardise=True,
)
PAPER_STATISTICS = Statistics(level=0.1, story_luck=False)


class Revisions(Settings):
    """A published model at several steps of its training. A folder's revisions are subfolders."""

    model: Annotated[str, Field(min_length=1)]
    steps: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=1000)]
    revision: Annotated[str, Field(pattern=r"\{step\}")] = "step{step}"

    @property
    def by_step(self) -> dict[int, str]:
        pattern = self.revision
        return {n: f"{self.model}@{pattern.replace('{step}', str(n))}" for n in sorted(self.steps)}


def _kind(entry: Any) -> str:
    kinds: dict[type, str] = {str: "name", Ngram: "ngram", Revisions: "revisions"}
    kinds |= {FromFunction: "function", FromModule: "module"}
    return next((tag for kind, tag in kinds.items() if isinstance(entry, kind)), "training")


ListedModel = Annotated[
    Annotated[str, Field(min_length=1), Tag("name")]
    | Annotated[Training, Tag("training")]
    | Annotated[Ngram, Tag("ngram")]
    | Annotated[Revisions, Tag("revisions")]
    | Annotated[InstanceOf[FromFunction], Tag("function")]
    | Annotated[InstanceOf[FromModule], Tag("module")],
    Discriminator(_kind),
]


class Sweep(Settings):
    """Models to train and test against a study, ERP trials or both.

    Relative paths start at the working folder.
    """

    study: Path | None = None
    erp: Erp | None = None
    models: Annotated[list[ListedModel], Field(max_length=10_000, default_factory=list)]
    name: Annotated[str, Field(pattern=r"^\w[\w .-]*$", max_length=200)] = "sweep"
    """The MLflow experiment, and the default output folder under results/."""
    corpus: Corpus | None = None
    untrained: bool = True
    """Whether each trained model's step 0 is also listed as a model, "untrained:NAME"."""
    checkpoints: Annotated[int, Field(ge=0, le=100)] = 0
    """How many log-spaced steps are scored between the first and the last."""
    early_stopping: bool = False
    """Stop the worse half of comparable trials after a quarter and after half of their steps."""
    seeds: Annotated[int, Field(ge=1, le=100)] = 1
    """How many draws of `random`, and of each "untrained:NAME" that is listed, are scored."""
    precision: Precision = "auto"
    """Of published transformers: by default float32, and bfloat16 above 3 billion parameters."""
    designs: Annotated[tuple[Design, ...], Field(min_length=1, max_length=1000)] = (Design(),)
    """Each model is scored under each."""
    alphas: Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=250)] | None = None
    """A fixed grid. The default is the paper's, widened wherever the inner folds call for it."""
    alpha_choice: Literal["shared", "voxel"] | None = None
    """Whether voxels share their choice of alpha: by default, unless `alphas` fixes the grid."""
    criterion: Criterion = "r"
    voxels: Annotated[
        Literal["srm25", "srm25-all-runs", "all"] | Path, Field(union_mode="left_to_right")
    ] = "srm25"
    """Over which voxels R is averaged. The paper uses "srm25-all-runs"; a path names a mask."""
    components: Annotated[int, Field(ge=1, le=200)] = DEFAULT_COMPONENTS
    """Of the shared response model."""
    controls: Controls = Controls()
    statistics: Statistics = Statistics()
    resources: Resources = Resources()

    @property
    def trainings(self) -> list[Training]:
        return [model for model in self.models if isinstance(model, Training)]

    @property
    def ngrams(self) -> list[Ngram]:
        parsed = (parse_ngram(model) if isinstance(model, str) else model for model in self.models)
        return [model for model in parsed if isinstance(model, Ngram)]

    @property
    def named_models(self) -> list[str]:
        names = [name for name in self.models if isinstance(name, str) and not parse_ngram(name)]
        drawn = [each for each in map(ModelId.parse, names) if each.is_drawn and each.seed is None]
        return names + [str(each.with_seed(n)) for each in drawn for n in range(1, self.seeds)]

    @property
    def in_memory(self) -> list[InMemory]:
        return [model for model in self.models if isinstance(model, FromFunction | FromModule)]

    @property
    def revisions(self) -> list[Revisions]:
        return [model for model in self.models if isinstance(model, Revisions)]

    @property
    def model_names(self) -> list[str]:
        names = self.named_models + [each.model for each in self.revisions]
        names += [each.name for each in self.in_memory] + [each.name for each in self._fitted]
        twins = [str(ModelId(training.name).twin()) for training in self.trainings]
        return names + twins if self.untrained else names

    def rows(self, model: ModelId) -> dict[str, Design]:
        """Return the names of a model's results, each with its design."""
        names = (str(model.with_design(label)) for label in design_labels(self.designs))
        return dict(zip(names, self.designs, strict=True))

    @property
    def _fitted(self) -> list[Training | Ngram]:
        return [*self.trainings, *self.ngrams]

    def changed(self, **values: Any) -> Sweep:
        """Return a validated copy with other values."""
        return Sweep(**dict(self) | values)

    def main(self) -> Results | None:
        """Hand the running script, with its arguments, to `lmfmri run`.

        In a notebook or at a prompt, run the sweep here instead, and return its results.
        """
        caller = sys._getframe(1).f_globals
        if caller["__name__"] != "__main__":
            return None  # `lmfmri run` is loading a script that calls this unguarded
        interactive = (
            hasattr(builtins, "get_ipython") or sys.flags.interactive or hasattr(sys, "ps1")
        )
        if not interactive and Path(caller.get("__file__", "")).is_file():
            sys.stdout.flush()
            os.execv(sys.executable, [sys.executable, "-m", "lmfmri", "run", *sys.argv])
        from lmfmri import api

        return api.run(self)

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        names = self.model_names
        if self.study is None and self.erp is None:
            raise ValueError("give a study, erp or both")
        if self.study is not None and not names:
            raise ValueError("a study needs at least one model")
        if repeated := [(name, n) for name, n in Counter(names).items() if n > 1]:
            name, count = repeated[0]
            raise ValueError(f"{count} models are named {name!r}; each needs a name of its own")
        if len(set(self.designs)) < len(self.designs):
            raise ValueError("two of the designs are the same")
        labels = design_labels(self.designs)
        rows = {str(ModelId.parse(name).with_design(label)) for name in names for label in labels}
        for what, pairs, known in [
            ("contrast", self.statistics.contrasts, rows),
            ("partition", self.controls.partitions, set(names)),
        ]:
            if unknown := sorted({name for pair in pairs for name in pair} - known):
                listed = ", ".join(map(repr, unknown))
                raise ValueError(f"a {what} names {listed}, which is not among the models")
        for training in self._fitted:
            needed = "wikipedia" if training.corpus == "wikipedia" else "books"
            if self.corpus is None:
                raise ValueError(f"training {training.name} needs a corpus")
            if training.corpus != "full" and getattr(self.corpus, needed) is None:
                raise ValueError(f"{training.name} needs {needed} in the corpus")
        return self
