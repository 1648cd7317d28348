"""What an ERP comparison fits."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lmfmri.erp.trials.file import TrialFile

type ModelName = Literal["items", "paper"]

NO_PREDICTOR = "none"


class Erp(TrialFile):
    """A file of trials, and the models to fit to it."""

    models: Annotated[tuple[ModelName, ...], Field(min_length=1)] = ("items", "paper")
    """The first is the main one. "items" adds covariates and items' own terms to the paper's."""
    subsets: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(max_length=10)] = (
        0.5,
    )
    """Refit the best predictor on these shares of the participants, and of the items."""
    corrected: bool = True
    """Whether sub-word models' surprisal has the word-boundary correction."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if NO_PREDICTOR in self.predictors:
            raise ValueError(f"{NO_PREDICTOR!r} names the model without a predictor")
        return self
