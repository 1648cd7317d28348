"""The ERP stage: every predictor under every model, on the same rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lmfmri.actors.erp import fit_designs
from lmfmri.actors.runtime import Runtime
from lmfmri.data.trials import MIN_ITEMS, Trials, load_trials
from lmfmri.erp.collapsed import check_size
from lmfmri.erp.design import Design, make_design
from lmfmri.erp.fit import MAX_RHAT, MIN_ESS, fit_key, read_fit
from lmfmri.erp.settings import NO_PREDICTOR, Erp
from lmfmri.errors import InputError
from lmfmri.report.comparison import Comparison, loo_rows
from lmfmri.report.earlier import save_latest, with_stored
from lmfmri.report.results import Description
from lmfmri.store import Store
from lmfmri.store.software import Software
from lmfmri.sweep.ledger import Ledger
from lmfmri.terminal import note

_LIBRARIES = ["pymc", "nutpie", "arviz"]


def plan_trials(erp: Erp, models: list[str]) -> Trials:
    """Read and check the trials. `models` are those that may supply a surprisal."""
    trials = load_trials(erp)
    if not erp.predictors and not (models and trials.sentences):
        raise InputError(
            f"There is nothing to compare. Name predictor columns of {erp.trials}; or, for a "
            "model's surprisal, give it the columns sentence and position, or context and word."
        )
    for name in set(models) & {NO_PREDICTOR, *erp.predictors}:
        raise InputError(f"{name!r} names both a model and an ERP predictor.")
    for model in erp.models:
        check_size(make_design(trials, NO_PREDICTOR, model))
    if models and not trials.sentences:
        note(f"{erp.trials} has no sentences, so the models supply no surprisal.")
    return trials


def compare(
    runtime: Runtime,
    store: Store,
    software: Software,
    name: str,
    erp: Erp,
    trials: Trials,
    described: list[Description],
    corpus_keys: list[str],
    ledger: Ledger,
) -> Comparison:
    """Fit and store the comparison. `described` are the models among the trials' predictors."""
    note(trials.describe())
    predictors, designs = [*trials.predictors, NO_PREDICTOR], dict[str, Design]()
    keys: dict[str, dict[str, str]] = {model: {} for model in erp.models}
    for kind in erp.models:
        for predictor in predictors:
            design = make_design(trials, predictor, kind)
            keys[kind][predictor] = key = fit_key(design, compared=True)
            designs[key] = design
    labels = {
        key: f"{p}, in the {m} ERP model" for m, each in keys.items() for p, key in each.items()
    }
    ledger.expect({label: [key] for key, label in labels.items()})
    with ledger.working(labels.values()):
        errors = fit_designs(runtime, store, designs, compared=True)
    for by_predictor in keys.values():
        for predictor, key in list(by_predictor.items()):
            if cause := errors.get(key) or _unconverged(store, key):
                ledger.failures[labels[key]] = cause
            if key in errors:
                del by_predictor[predictor]

    libraries = [*_LIBRARIES, "textblob"] if trials.tagged else _LIBRARIES
    described = [replace(d, facts=d.facts | {"corrected": erp.corrected}) for d in described]
    facts = {
        "trials": trials.describe(),
        "selection": erp.selection,
        "covariates": list(trials.covariates),
        "tagged": trials.tagged,
        "software": software.used(libraries, designs),
        "hashes": {f"Trials, {Path(erp.trials).name}": store.fingerprint([erp.trials])},
    }
    correlations = trials.predictors.corr().to_dict()
    own = Comparison(name, trials.simulated, keys, correlations, described, facts, uses=corpus_keys)
    comparison = with_stored(store, own)
    ranked = [row["predictor"] for row in loo_rows(store, comparison) if row["converged"]]
    best = next((predictor for predictor in ranked if predictor != NO_PREDICTOR), None)
    subsets = comparison.subsets if best == comparison.best else {}
    if best and best in trials.predictors:
        subsets = subsets | _fit_subsets(runtime, store, erp, trials, best)
    comparison = replace(comparison, best=best, subsets=subsets)
    save_latest(store, comparison)
    return comparison


def _unconverged(store: Store, key: str) -> str | None:
    fit = read_fit(store, key)
    found = fit.diagnostics
    if fit.converged:
        return None
    return (
        f"It did not converge: R-hat {found['max_rhat']:.3f} (at most {MAX_RHAT}), ESS "
        f"{found['min_ess']:.0f} (at least {MIN_ESS}), {fit.divergences} divergences."
    )


def _fit_subsets(
    runtime: Runtime, store: Store, erp: Erp, trials: Trials, predictor: str
) -> dict[str, str]:
    """Refit on nested random shares. Slopes stay per standard deviation of the whole set."""
    whole, designs, keys = make_design(trials, predictor, erp.models[0]), {}, {}
    for label, least in (("participant", 2), ("item", MIN_ITEMS)):
        n_levels = len(trials.levels(label))
        rank = np.random.default_rng(0).permutation(n_levels)[trials.codes(label)]
        for n in sorted({round(share * n_levels) for share in erp.subsets}, reverse=True):
            if not least <= n < n_levels:
                continue
            part = make_design(trials.take(rank < n), predictor, erp.models[0])
            part = replace(part, predictor=whole.predictor[rank < n])
            keys[f"{n:,} of {n_levels:,} {label}s"] = key = fit_key(part, compared=False)
            designs[key] = part
    errors = fit_designs(runtime, store, designs, compared=False)
    for label, key in list(keys.items()):
        if cause := errors.get(key) or _unconverged(store, key):
            note(f"The refit on {label} is not shown. {cause}")
            del keys[label]
    return keys
