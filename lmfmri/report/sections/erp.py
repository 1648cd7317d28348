"""The ERP sections of the report, and the tables and traces beside it."""

import shutil

from lmfmri.erp.data import USUAL_SD
from lmfmri.erp.fit import MAX_RHAT, MIN_ESS, read_fit
from lmfmri.erp.psis import HIGH_K
from lmfmri.erp.settings import NO_PREDICTOR
from lmfmri.models.sources import is_transformer
from lmfmri.outputs import folder_name
from lmfmri.report.figures import erp as erp_charts
from lmfmri.report.page import Page
from lmfmri.report.sections.model_methods import describe_models, describe_software
from lmfmri.results.erp import Comparison, effect_rows

_MAX_PREDICTORS_DRAWN = 6
_LEFT_OUT = {"items": "whole items", "paper": "single rows"}
_COLUMNS = ("predictor", "component", "mean", "sd")


def add_comparison(page: Page, comparison: Comparison) -> None:
    results, store = page.results, page.results.store
    page.begin(simulated=comparison.simulated)
    fits = {model: comparison.read(store, model) for model in comparison.fits}
    ranked = {model: results.table(f"erp_loo_{model}").to_dict("records") for model in fits}
    names = list(fits[comparison.main])
    for model in ranked:
        caption = (
            f"The {model} model, leaving out {_LEFT_OUT[model]}. dse is the standard error of the "
            f"paired difference from the best, clustered by item. A Pareto k above {HIGH_K} makes "
            "that point's elpd unreliable."
        )
        page.table("ERP comparison", f"erp_loo_{model}", caption)
    caption = f"The {comparison.main} model, in each component alone. The tables above pool them."
    if any(len(fit.levels["component"]) > 1 for fit in fits[comparison.main].values()):
        page.table("ERP comparison", "erp_loo_by_component", caption)
    else:
        page.save_table("erp_loo_by_component")
    shown = {m: kept for m, rows in ranked.items() if (kept := [r for r in rows if r["converged"]])}
    if shown:
        caption = "Differences in elpd with one dse; and for each pair, against their correlation."
        figure = erp_charts.loo(shown, comparison.correlations)
        page.figure("ERP comparison", "erp_loo", figure, caption, names)

    for model, rows in shown.items():
        own = {
            r["predictor"]: fits[model][r["predictor"]]
            for r in rows
            if r["predictor"] != NO_PREDICTOR
        }
        if drawn := dict(list(own.items())[:_MAX_PREDICTORS_DRAWN]):
            caption = (
                f"The {model} model. Participants' slopes fitted alone and together, with one SD "
                "shaded; and the posterior of each total slope, with its 95% interval. A "
                "difference is the second class minus the first."
            )
            figure = erp_charts.effects(drawn)
            page.figure("ERP effects", f"erp_effects_{model}", figure, caption, list(drawn))
        caption = (
            f"The {model} model: total slopes, in the amplitudes' unit per SD of the predictor, "
            "averaged over word classes."
            " The paper plots the offset, which leaves out the common slope."
        )
        page.table("ERP effects", f"erp_effects_{model}", caption, digits=3)
        caption = f"The {model} model: the same by word class, averaged over components."
        page.table("ERP effects", f"erp_classes_{model}", caption, digits=3)

    caption = "Each dot is a parameter. Dashed lines are the limits that a result must meet."
    if any(fits.values()):
        page.figure("ERP checks", "erp_diagnostics", erp_charts.diagnostics(fits), caption, names)
    if best := comparison.best:
        whole, of = fits[comparison.main][best], f"{best}, the {comparison.main} model"
        caption = f"The data (black) and 50 replicates (blue); {of}."
        page.figure("ERP checks", "erp_checks", erp_charts.checks(whole), caption, [best])
        if parts := {label: read_fit(store, key) for label, key in comparison.subsets.items()}:
            figure = erp_charts.subsets(effect_rows({"all trials": whole} | parts))
            caption = f"Slopes with 95% intervals, refitted on random subsets; {of}."
            page.figure("ERP checks", "erp_subsets", figure, caption, [best])

    for name in ("erp_loo", "erp_effects"):
        table = results.table(name)
        table.reindex(columns=_COLUMNS if table.empty else None).to_parquet(
            page.out / f"{name}.parquet", index=False
        )
    for model, each in fits.items():
        for name, fit in each.items():
            if fit.converged:
                path = page.out / "traces" / model / f"{folder_name(name)}.nc"
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(store.path(fit.key, "trace.nc"), path)
            else:
                page.notes.append(
                    f"{name} did not converge in the {model} model, and has no result."
                )
    page.methods.append(_methods_paragraph(comparison))
    page.hashes |= comparison.facts["hashes"]


def _methods_paragraph(comparison: Comparison) -> str:
    facts = comparison.facts
    covariates = f"a slope per component for each of {', '.join(facts['covariates'])}, and "
    sentences = ["The ERP data are SIMULATED."] if comparison.simulated else []
    sentences.append(facts["trials"])
    if described := comparison.described:
        sentences.append(describe_models({model.model: model for model in described}))
        sentences.append(
            "Surprisal was in nats, from each sentence's start, and summed over a word's tokens."
        )
        if names := [
            f"“{m.model}”" for m in described if is_transformer(m.family) and m.facts["corrected"]
        ]:
            sentences.append(
                f"That of {', '.join(names)} had the word-boundary correction of Pimentel and "
                "Meister (2024)."
            )
    if facts["tagged"]:
        sentences.append("Word classes came from TextBlob's tagger.")
    sentences.append(
        "Following Turco and Houghton (2022), amplitude was regressed on the standardised "
        "predictor, with correlated intercepts and slopes for each of participant, word class and "
        "component that had several levels. Priors were Normal(0, 1) for the intercept, "
        "Normal(0, 0.5) for the slope, Exponential(1) for standard deviations, LKJ(2) for "
        "correlations and HalfCauchy(20) for the noise."
    )
    if "items" in comparison.fits:
        sentences.append(
            f"The items model added {covariates if facts['covariates'] else ''}an intercept per "
            "item and component wherever items were repeated."
        )
        if "item_slopes" in facts:  # release 0.1 had neither
            sentences.append(
                "Its priors applied to amplitudes centred and scaled to a standard deviation of "
                f"{USUAL_SD:g}."
            )
        if varying := facts.get("item_slopes"):
            sentences.append(
                f"It had a correlated slope per item and component for {', '.join(varying)}, which "
                "varied within items."
            )
    left_out = " and ".join(f"{_LEFT_OUT[m]} for the {m} model" for m in comparison.fits)
    software = [facts["software"], *(model.facts.get("software", {}) for model in described)]
    sentences.append(
        "NUTS drew four chains of 1,000 with the coefficients integrated out, and these were then "
        f"drawn exactly. A fit counted only with R-hat at most {MAX_RHAT}, bulk ESS at least "
        f"{MIN_ESS} and no divergence. PSIS-LOO left out {left_out}."
    )
    return " ".join([*sentences, describe_software(software)])
