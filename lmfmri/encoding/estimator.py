"""The solver as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from lmfmri.arrays import Array
from lmfmri.encoding.alphas import PAPER_ALPHAS, Criterion
from lmfmri.encoding.weights import WeightFitter
from lmfmri.errors import InputError


class RunRidgeCV(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Ridge with an alpha for each target, chosen by leaving out one run at a time.

    The parameters are those of `nested_ridge`. Each run has its own intercept in the fit.

    Attributes
    ----------
    coef_ : (features, targets), as in himalaya; NaN for a target that is constant in a run.
    intercept_, best_alphas_, cv_scores_ : (targets,).
    """

    __metadata_request__fit: Any = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        alphas: ArrayLike = PAPER_ALPHAS,
        *,
        criterion: Criterion = "r",
        widen: bool = False,
        device: str = "auto",
        memory_gb: float | None = None,
    ) -> None:
        self.alphas, self.criterion, self.widen = alphas, criterion, widen
        self.device, self.memory_gb = device, memory_gb

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose each target's alpha, and fit its weights.

        `X` is (scans, features), `y` is (scans, targets), and `groups` has each scan's run.
        """
        x, targets = validate_data(self, X, dtype=[np.float64, np.float32]), np.asarray(y)
        if groups is None or not np.shape(groups) == targets.shape[:1] == (len(x),):
            raise InputError("fit needs a row of y, and a run label in `groups`, for each scan.")
        runs = [np.asarray(groups) == label for label in np.unique(groups)]
        fitter = WeightFitter([x[run] for run in runs], **self.get_params())
        fit = fitter.fit([targets.reshape(len(x), -1)[run] for run in runs])
        self.coef_ = fit.weights.reshape(-1, *targets.shape[1:])
        self.intercept_ = targets.mean(axis=0) - x.mean(axis=0) @ self.coef_
        self.best_alphas_, self.cv_scores_ = fit.alpha, fit.cv_score
        return self

    def predict(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return np.asarray(x @ self.coef_ + self.intercept_)
