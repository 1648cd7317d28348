"""The specification of a sweep."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from lmfmri.corpus.settings import Corpus
from lmfmri.encoding.alphas import Criterion
from lmfmri.encoding.operators import DEFAULT_MEMORY_GB
from lmfmri.encoding.settings import Design, design_labels
from lmfmri.encoding.shared_response import DEFAULT_COMPONENTS
from lmfmri.erp.settings import Erp
from lmfmri.models.sources import UNTRAINED, Precision, split_seed
from lmfmri.settings import Settings
from lmfmri.stats.group import Statistics
from lmfmri.training.settings import Ngram, Training, parse_ngram

PAPER_DESIGN = Design(context_sentences=20, positions="raw")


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
    return next((tag for kind, tag in kinds.items() if isinstance(entry, kind)), "training")


Entry = Annotated[
    Annotated[str, Field(min_length=1), Tag("name")]
    | Annotated[Training, Tag("training")]
    | Annotated[Ngram, Tag("ngram")]
    | Annotated[Revisions, Tag("revisions")],
    Discriminator(_kind),
]


class Resources(Settings):
    """What a sweep may use. None of this changes a result beyond rounding."""

    cpus: PositiveInt | None = None
    """Defaults to all that this process is allowed."""
    gpus: NonNegativeInt | None = None
    """Defaults to all that are visible."""
    actors: PositiveInt | None = None
    """Scoring actors. Defaults to one per GPU or, with none, one per CPU."""
    memory_gb: PositiveFloat = DEFAULT_MEMORY_GB
    """The most that each actor's solver may hold."""
    trial_cpus: PositiveInt | None = None
    """Defaults to an equal share among the trials that can run at once."""
    trial_gpus: Annotated[NonNegativeFloat, Field(le=1)] | None = None
    """A GPU or a fraction of one. Defaults to a whole one where there are any."""


class Controls(Settings):
    """What is found out about each model besides its score. See docs/controls.md."""

    gain: bool = True
    """Over the nuisance model."""
    shifts: Annotated[int, Field(ge=0, le=100_000)] = 199
    """Draws of the null that shifts the stimulus in time."""
    sample: Annotated[int, Field(ge=1, le=16384)] | None = None
    """The voxels, over subjects, that the null is fitted to. Defaults to what is cheap."""
    layers: bool = False
    subject_maps: bool = False
    partitions: tuple[tuple[str, str], ...] = ()
    """Pairs of models between which to partition variance."""


class Sweep(Settings):
    """Models to train and test against a study, ERP trials or both.

    Relative paths start at the working folder.
    """

    study: Path | None = None
    erp: Erp | None = None
    models: Annotated[list[Entry], Field(max_length=10_000, default_factory=list)]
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
        drawn = [name for name in names if split_seed(name) == (name, 0)]
        return names + [f"{name}#{seed}" for name in drawn for seed in range(1, self.seeds)]

    @property
    def revisions(self) -> list[Revisions]:
        return [model for model in self.models if isinstance(model, Revisions)]

    @property
    def model_names(self) -> list[str]:
        names = self.named_models + [each.model for each in self.revisions]
        names += [each.name for each in self._fitted]
        return names + [UNTRAINED + training.name for training in self.trainings if self.untrained]

    @property
    def _fitted(self) -> list[Training | Ngram]:
        return [*self.trainings, *self.ngrams]

    def changed(self, **values: Any) -> Sweep:
        """Return a validated copy with other values."""
        return Sweep(**dict(self) | values)

    def main(self) -> None:
        """Hand the running script, with its arguments, to `lmfmri run`."""
        if sys._getframe(1).f_globals["__name__"] != "__main__":
            return  # `lmfmri run` is loading a script that calls this unguarded
        sys.stdout.flush()
        os.execv(sys.executable, [sys.executable, "-m", "lmfmri", "run", *sys.argv])

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        names = self.model_names
        if self.study is None and self.erp is None:
            raise ValueError("give a study, erp or both")
        if self.study is not None and not names:
            raise ValueError("a study needs at least one model")
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise ValueError(f"{count} models are named {name!r}; each needs a name of its own")
        if len(set(self.designs)) < len(self.designs):
            raise ValueError("two of the designs are the same")
        rows = {name + label for name in names for label in design_labels(self.designs)}
        for name in {name for pair in self.statistics.contrasts for name in pair} - rows:
            raise ValueError(f"a contrast names {name!r}, which is not one of the models")
        for name in {name for pair in self.controls.partitions for name in pair} - set(names):
            raise ValueError(f"a partition names {name!r}, which is not one of the models")
        for training in self._fitted:
            needed = "wikipedia" if training.corpus == "wikipedia" else "books"
            if self.corpus is None:
                raise ValueError(f"training {training.name} needs a corpus")
            if training.corpus != "full" and getattr(self.corpus, needed) is None:
                raise ValueError(f"{training.name} needs {needed} in the corpus")
        return self
