"""The ERP stage: every predictor under every ERP model, on the same rows."""

from dataclasses import replace
from functools import partial

from lmfmri.actors.runtime import Runtime, worker_threads
from lmfmri.erp.comparison import subset_data
from lmfmri.erp.data import ErpData, make_data
from lmfmri.erp.fit import fit_key, read_fit, write_fit
from lmfmri.erp.settings import NO_PREDICTOR, Erp
from lmfmri.erp.trials.selection import Trials
from lmfmri.errors import InputError
from lmfmri.events import Events, Failed
from lmfmri.results.earlier import save_latest, with_stored
from lmfmri.results.erp import Comparison, loo_rows
from lmfmri.store import Store
from lmfmri.store.software import Software
from lmfmri.sweep.models import PlannedModel, describe
from lmfmri.sweep.plan import Plan
from lmfmri.sweep.status import Ledger
from lmfmri.terminal import note

COMPARISON = "the ERP comparison"  # its name among a sweep's parts
_LIBRARIES = ["pymc", "nutpie", "arviz"]


def compare_predictors(
    runtime: Runtime,
    plan: Plan,
    models: list[PlannedModel],
    software: Software,
    ledger: Ledger,
    emit: Events,
) -> bool:
    """Compare the trials' own predictors and each trained, causal model's surprisal.

    Returns whether a comparison was stored.
    """
    store, erp, trials = plan.store, plan.sweep.erp, plan.trials
    if erp is None or trials is None:
        return False
    found = {m.name: plan.extraction.surprisal(store, m.source) for m in models if m.source.trained}
    by_word = {name: values for name, values in found.items() if values is not None}
    try:
        trials = trials.with_predictors(by_word)
        if not trials.predictors.shape[1]:
            raise InputError("It has no predictor, since no trained, causal model is left.")
    except InputError as error:
        emit(Failed(COMPARISON, str(error)))
        return False
    ledger.drop(COMPARISON)
    note(trials.describe())
    fits = _fit_predictors(runtime, store, erp, trials, ledger, emit)

    described = [describe(store, plan.extraction, software, m) for m in models if m.name in by_word]
    described = [replace(d, facts=d.facts | {"corrected": erp.corrected}) for d in described]
    keys = [key for by_predictor in fits.values() for key in by_predictor.values()]
    facts = {
        "trials": trials.describe(),
        "selection": erp.selection,
        "covariates": list(trials.covariates),
        "tagged": trials.tagged,
        "item_slopes": [
            p for p in trials.predictors if make_data(trials, p, "items").has_item_slopes
        ],
        "software": software.used([*_LIBRARIES, "textblob"] if trials.tagged else _LIBRARIES, keys),
        "hashes": {f"Trials, {erp.trials.name}": store.fingerprint([erp.trials])},
    }
    correlations, uses = trials.predictors.corr().to_dict(), plan.corpus_keys()
    own = Comparison(
        plan.sweep.name, trials.simulated, fits, correlations, described, facts, uses=uses
    )
    comparison = with_stored(store, own)
    ranked = [row["predictor"] for row in loo_rows(store, comparison) if row["converged"]]
    best = next((predictor for predictor in ranked if predictor != NO_PREDICTOR), None)
    subsets = comparison.subsets if best == comparison.best else {}
    if best and best in trials.predictors:
        subsets = subsets | _fit_subsets(runtime, store, subset_data(erp, trials, best))
    save_latest(store, replace(comparison, best=best, subsets=subsets))
    return True


def _fit_predictors(
    runtime: Runtime, store: Store, erp: Erp, trials: Trials, ledger: Ledger, emit: Events
) -> dict[str, dict[str, str]]:
    """Return the stored fits' keys, by ERP model and predictor."""
    pairs = [(m, predictor) for m in erp.models for predictor in [*trials.predictors, NO_PREDICTOR]]
    data = {(model, predictor): make_data(trials, predictor, model) for model, predictor in pairs}
    keys = {pair: fit_key(each, compared=True) for pair, each in data.items()}
    names = {
        (model, predictor): f"{predictor}, in the {model} ERP model" for model, predictor in pairs
    }
    ledger.expect({names[pair]: [keys[pair]] for pair in pairs})
    calls = {keys[pair]: partial(_fit, store, data[pair], compared=True) for pair in pairs}
    with ledger.working(names.values()):
        errors = runtime.run("Fitting {n} ERP models", store, calls, long=True)
    fits: dict[str, dict[str, str]] = {model: {} for model in erp.models}
    for (model, predictor), key in keys.items():
        if cause := errors.get(key) or read_fit(store, key).failure:
            emit(Failed(names[model, predictor], cause))
        if key not in errors:
            fits[model][predictor] = key
    return fits


def _fit_subsets(runtime: Runtime, store: Store, parts: dict[str, ErpData]) -> dict[str, str]:
    keys = {label: fit_key(data, compared=False) for label, data in parts.items()}
    calls = {
        keys[label]: partial(_fit, store, data, compared=False) for label, data in parts.items()
    }
    errors = runtime.run("Fitting {n} ERP models to subsets", store, calls, long=True)
    for label, key in list(keys.items()):
        if cause := errors.get(key) or read_fit(store, key).failure:
            note(f"The refit on {label} is not shown. {cause}")
            del keys[label]
    return keys


def _fit(store: Store, data: ErpData, *, compared: bool) -> None:
    write_fit(store, data, worker_threads(), compared=compared)
