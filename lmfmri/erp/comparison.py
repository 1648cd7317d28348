"""The fits that a comparison of predictors takes: all on the same rows, and refits on subsets."""

from dataclasses import replace

import numpy as np

from lmfmri.erp.collapsed import check_size
from lmfmri.erp.data import ErpData, make_data
from lmfmri.erp.settings import NO_PREDICTOR, Erp
from lmfmri.erp.trials.selection import MIN_ITEMS, Trials, load_trials
from lmfmri.errors import InputError
from lmfmri.terminal import note

_PLAUSIBLE_SD, _PLAUSIBLE_MEAN = (0.1, 50), 10  # in microvolts


def plan_trials(erp: Erp, models: list[str]) -> Trials:
    """Read and check the trials. `models` are those that may supply a surprisal."""
    trials = load_trials(erp)
    if not erp.predictors and not (models and trials.sentences):
        raise InputError(
            f"There is nothing to compare. Name predictor columns of {erp.trials}; or, for a "
            "model's surprisal, give it the columns sentence and position, or context and word."
        )
    if both := sorted(set(models) & {NO_PREDICTOR, *erp.predictors}):
        raise InputError(f"{both[0]!r} names both a model and an ERP predictor.")
    if "paper" in erp.models:
        _check_microvolts(trials)
    for model in erp.models:
        for predictor in (NO_PREDICTOR, *trials.predictors):
            check_size(make_data(trials, predictor, model))
    if models and not trials.sentences:
        note(f"{erp.trials} has no sentences, so the models supply no surprisal.")
    return trials


def _check_microvolts(trials: Trials) -> None:
    mean, spread = trials.rows["amplitude"].mean(), trials.rows["amplitude"].std()
    if not _PLAUSIBLE_SD[0] < spread < _PLAUSIBLE_SD[1] or abs(mean) > max(_PLAUSIBLE_MEAN, spread):
        raise InputError(
            f"The amplitudes have a mean of {mean:.2g} and a standard deviation of {spread:.2g}, "
            "but the priors of the paper's model are in microvolts. Convert them, or fit only "
            "the items model, which takes any unit."
        )


def subset_data(erp: Erp, trials: Trials, predictor: str) -> dict[str, ErpData]:
    """Return nested random shares, by what they keep. Slopes stay per SD of the whole set."""
    whole, parts = make_data(trials, predictor, erp.models[0]), {}
    for label, least in (("participant", 2), ("item", MIN_ITEMS)):
        n_levels = len(trials.levels(label))
        rank = np.random.default_rng(0).permutation(n_levels)[trials.codes(label)]
        for n in sorted({round(share * n_levels) for share in erp.subsets}, reverse=True):
            if least <= n < n_levels:
                part = make_data(trials.take(rank < n), predictor, erp.models[0])
                part = replace(part, predictor=whole.predictor[rank < n])
                parts[f"{n:,} of {n_levels:,} {label}s"] = part
    return parts
