"""From stored summaries and losses to a model's results, one for each design."""

import math
from dataclasses import replace
from typing import Any

from lmfmri.encoding.settings import Design, design_labels
from lmfmri.errors import InputError
from lmfmri.report.results import Result
from lmfmri.stats.group import mean_of_known
from lmfmri.stats.nulls import gain_p, shift_p
from lmfmri.store.software import Software, join_versions
from lmfmri.sweep.brains import Brains
from lmfmri.sweep.entries import Entry, describe
from lmfmri.sweep.plan import Scoring

_COLUMNS = ["brain_score", "baseline_score", "gain", "n_voxels"]
_COLUMNS += ["share_lowest_alpha", "share_highest_alpha"]
_PILE_UP = 0.5


def make_results(brains: Brains, software: Software, analysis: str, entry: Entry) -> list[Result]:
    designs = brains.plan.sweep.designs
    return [
        _make_result(brains, software, analysis, replace(entry, name=entry.name + label), design)
        for design, label in zip(designs, design_labels(designs), strict=True)
    ]


def _make_result(
    brains: Brains, software: Software, analysis: str, entry: Entry, design: Design
) -> Result:
    plan, store = brains.plan, brains.plan.store
    keys = {n: f.key for n, f in brains.findings(entry.source, design, final=True).items()}
    summary = store.read_arrays(keys["scores"], *_COLUMNS)
    if not summary["n_voxels"].any():
        raise InputError("Its features do not vary within every fold, so no voxel has a score.")
    null, layers = (store.read_arrays(keys[n]) if n in keys else {} for n in ("null", "layers"))
    if layers:
        summary["best_layer_score"] = layers["best_layer_score"]
    rows = [
        {"subject": subject.name}
        | {column: values[index].item() for column, values in summary.items()}
        | {"n_left_out": len(plan.study.channels) - len(subject.voxels)}
        | {"voxel_set": brains.voxels.name, "noise_ceiling": brains.voxels.ceilings[index]}
        for index, subject in enumerate(brains.subjects)
    ]
    model = describe(store, plan.stimulus, software, entry)
    for step, source in entry.sources.items() if len(entry.sources) > 1 else ():
        key = brains.findings(source, design, final=False)["scores"].key
        for name, values in store.read_arrays(key, "brain_score", "gain").items():
            model.curves.setdefault(name, []).append((step, float(mean_of_known(values))))
    if layers:
        model.curves["layer_score"] = list(enumerate(mean_of_known(layers["scores"], 1).tolist()))
    fits = [
        key
        for source in entry.sources.values()
        for finding in brains.findings(source, design, final=source is entry.source).values()
        for key in brains.keys_used(finding)
    ]
    versions = software.used(_libraries(brains), [*fits, *(each.key for each in brains.subjects)])
    facts = model.facts | {"sample": brains.sample_size}
    facts["software"] = join_versions([model.facts["software"], versions])
    params = entry.params | _params(brains, design)
    return Result(
        **vars(replace(model, params=params, facts=facts, uses=sorted({*model.uses, *fits}))),
        simulated=plan.study.simulated,
        analysis=analysis,
        summaries=keys,
        subjects=rows,
        p_values={
            f"p_{name}": test(null[name]) if name in null else math.nan
            for name, test in (("score", shift_p), ("gain", gain_p))
        },
    )


def _libraries(brains: Brains) -> list[str]:
    """Name those that a score depends on, whatever the model."""
    study, names = brains.plan.study, ["torch", "numpy", "scipy", "ray"]
    if study.resample or (study.grid.kind == "volume" and not study.masked):
        names.append("nilearn")
    return [*names, "wordfreq"] if brains.plan.sweep.controls.gain else names


def _params(brains: Brains, design: Design) -> dict[str, Any]:
    plan = brains.plan
    return design.model_dump(mode="json", exclude=None if design.hrf == "fir" else {"delays"}) | {
        "study": str(plan.study.path.resolve()),
        "subjects": len(brains.subjects),
        "alphas": " ".join(f"{alpha:.4g}" for alpha in plan.regression.alphas),
        "alphas_widen": plan.regression.widen,
        "criterion": plan.regression.criterion,
        "voxel_set": brains.voxels.name,
        "shifts": plan.sweep.controls.shifts,
    }


def grid_warning(plan: Scoring, results: list[Result]) -> list[str]:
    """Name the models whose responsive voxels mostly chose one end of a fixed grid."""
    if plan.regression.widen or len(plan.regression.alphas) == 1:
        return []
    piles: dict[int, list[str]] = {}
    for result in results:
        (chosen,) = plan.store.read_arrays(result.summaries["scores"], "responsive_by_end").values()
        # With one feature, as for word rate, alpha cannot change a correlation.
        for end in (0, -1) if result.family not in ("word-rate", "ngram") else ():
            if chosen[end] > _PILE_UP * chosen.sum():
                piles.setdefault(end, []).append(result.model)
    return [
        f"Most responsive voxels chose the {'largest' if end else 'smallest'} alpha "
        f"({plan.regression.alphas[end]:g}) for {', '.join(names)}. A wider grid may score higher."
        for end, names in piles.items()
    ]
