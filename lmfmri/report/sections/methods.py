"""The methods, stating only the steps that these results went through."""

import math
from collections.abc import Iterable
from typing import Any

from lmfmri.data.subject import SHARD_VOXELS
from lmfmri.models.sources import is_transformer
from lmfmri.report.sections.data_methods import describe_data, describe_folds
from lmfmri.report.sections.model_methods import count, describe_models, describe_software
from lmfmri.results import Results
from lmfmri.results.analysis import Analysis
from lmfmri.results.records import Result
from lmfmri.scoring.controls.shifts import MAX_ROWS, STAND_IN_ROWS
from lmfmri.scoring.design import Design
from lmfmri.scoring.nuisance import NAMES
from lmfmri.stats.paired import SAMPLE_FROM

_POOLS = f"each pool of up to {SHARD_VOXELS:,} of a subject's voxels"
_RESPONSES = {
    "spm": "a 1 s boxcar at its {event}, convolved with SPM's haemodynamic response",
    "glover": "a 1 s boxcar at its {event}, convolved with Glover's haemodynamic response",
    "fir": "an impulse at its {event}, Lanczos-resampled at delays of {delays} s",
}
_CORRECTIONS = {
    "bonferroni": "Bonferroni correction",
    "fdr": "the Benjamini-Hochberg false discovery rate",
    "permutation": "the maximum t over {permutations:,} sign flips",
}


def caption_intervals(results: Results) -> str:
    if len(results[0].subjects) < SAMPLE_FROM:
        return "Intervals are 95%, and allow for the stimuli but not for other subjects."
    return "Intervals are 95%, and allow for subjects and stimuli."


def name_null(analysis: Analysis) -> str:
    if analysis.unit == "sentence":
        return "permutations of the sentences"
    return "shifts of the stimulus in time"


def describe_null(analysis: Analysis) -> str:
    return f"Any p is against {name_null(analysis)}."


def describe_voxels(analysis: Analysis) -> str:
    reliable = "the 25% of voxels best predicted from the other subjects by a shared response model"
    descriptions = {
        "srm25": f"{reliable}, chosen for each fold without its test run (SRM25)",
        "srm25-all-runs": f"{reliable}, chosen once from all runs (SRM25)",
        "all": "all of each subject's channels"
        if analysis.own_grids
        else f"all {len(analysis.channels):,} channels",
    }
    return descriptions.get(analysis.voxel_set, f"the voxels of the {analysis.voxel_set}")


def describe_threshold(results: Results) -> str:
    statistics = results.analysis.statistics
    correction = _CORRECTIONS[statistics.correction].format(permutations=statistics.permutations)
    over = "over subjects alone, as in Pasquiou et al. (2022), which holds for this story only"
    if results.maps.allows_for_story:
        over = "allowing for listeners and story"
    return f"thresholded at {statistics.level:g} by {correction}, {over}"


def methods_paragraphs(results: Results) -> list[str]:
    """Return a paragraph each on the data, the models and the analysis."""
    analysis, facts = results.analysis, results.analysis.facts
    designs = [Design(**{"positions": "raw"} | own) for own in facts["designs"]]  # see key_fields
    models = {str(result.id.with_design("")): result for result in results}
    steps = [
        *_describe_features(analysis, designs, models),
        _describe_ridge(analysis),
        *_describe_controls(analysis, results),
        *_describe_group(results),
        describe_software([result.facts["software"] for result in results]),
    ]
    return [
        describe_data(analysis, len(results[0].subjects)),
        describe_models(models),
        " ".join(steps),
    ]


def _describe_features(
    analysis: Analysis, designs: list[Design], models: dict[str, Result]
) -> list[str]:
    facts, sentences = analysis.facts, []
    if facts["n_marks"] and analysis.unit == "scan":
        sentences.append(f"Each of {facts['n_marks']:,} timed punctuation marks was an event too.")
    if any(is_transformer(model.family) or model.family == "lstm" for model in models.values()):
        sentences.append(
            "For each word we took a network's embedding and all its layers, and pooled its tokens "
            f"({_either(design.pooling for design in designs)})."
        )
    readers: dict[str, list[str]] = {}
    for name, model in sorted(models.items()):
        if is_transformer(model.family):
            window = _either(_describe_window(model, design) for design in designs)
            readers.setdefault(window, []).append(f"“{name}”")
    sentences += [f"{', '.join(names)} read at most {text}." for text, names in readers.items()]
    if centred := [design for design in designs if readers and design.positions == "centred"]:
        sentences.append(
            f"{'We' if centred == designs else 'Under centred positions we'} subtracted from a "
            "transformer's states the effect of their position in the window, as estimated on a "
            "fixed, unrelated passage."
        )
    if any(model.family == "ngram" for model in models.values()):
        sentences.append("An n-gram's one feature was each word's surprisal.")
    responses = (
        _RESPONSES[d.hrf].format(event=d.event, delays=", ".join(f"{n:g}" for n in d.delays))
        for d in designs
    )
    if analysis.unit == "sentence":
        pooling = _either(design.pooling for design in designs)
        sentences.append(f"Each sentence was read alone, and its words were pooled ({pooling}).")
    sentences.append("In each run, each layer of features was divided by its mean L2 norm.")
    if analysis.unit == "scan":
        sentences.append(f"Each word was {_either(responses)}.")
    if chosen := [design for design in designs if design.standardise]:
        where = "Each column" if chosen == designs else "In a standardised design, each column"
        sentences.append(f"{where} was then z-scored within each run.")
    if any(model.facts.get("own_times") for model in models.values()):
        sentences.append("Features that came with their own times were placed at those instead.")
    if any(design.trim for design in designs):
        trims = _either(design.trim for design in designs)
        sentences.append(f"We left out {trims} scans at each end of each run.")
    return sentences


def _describe_window(model: Result, design: Design) -> str:
    """A network reads no more than it has positions for."""
    if model.checkpoint:
        text = f"{min(design.context_tokens, model.params['context']):,} tokens"
    elif "n_positions" in model.facts:
        text = f"{min(design.context_tokens, model.facts['n_positions'] or math.inf):,} tokens"
    else:  # release 0.1 did not record them
        text = f"the lesser of {design.context_tokens:,} tokens and its number of positions"
    if design.context_sentences is not None:
        text += f" and {count(design.context_sentences, 'earlier sentence')}"
    return text


def _describe_ridge(analysis: Analysis) -> str:
    facts, alphas = analysis.facts, analysis.facts["alphas"]
    penalty = f"The penalty was {alphas[0]:g}"
    if len(alphas) > 1:
        criterion = "R" if facts["criterion"] == "r" else "R²"
        penalty = (
            f"Inner folds chose each voxel's penalty by {criterion} from {len(alphas)} values "
            f"between {alphas[0]:g} and {alphas[-1]:g}"
        )
    if facts.get("share_alpha"):
        penalty = penalty.replace("each voxel's penalty", f"a penalty for {_POOLS}")
    if facts["widen"]:
        penalty += ", a grid that could move and widen to suit the features"
    if facts.get("share_alpha") and len(alphas) > 1:
        penalty += "; a voxel took its own only where that was clearly better"
    return (
        f"{describe_folds(analysis)} {penalty}. "
        f"The brain score is the mean test correlation over {describe_voxels(analysis)}."
    )


def _describe_controls(analysis: Analysis, results: Results) -> list[str]:
    facts, sentences = analysis.facts, []
    if any(result.has("gain") for result in results):
        marks = ["punctuation rate"] if facts["n_marks"] and analysis.unit == "scan" else []
        names = [*NAMES[analysis.unit], *marks, *facts["regressors"]]
        sentences.append(
            "A model's gain is the score of a banded ridge on its features and on nuisance "
            f"regressors ({', '.join(names)}), less that of the regressors alone."
        )
    if "share_alpha" in facts and any(result.has("gain") for result in results):
        sentences.append(f"The inner folds chose the bands' weights for {_POOLS}.")
    sentences += _describe_shifts(
        analysis, [result for result in results if result.params["shifts"]]
    )
    if any(result.has("best_layer_score") for result in results):
        sentences.append("Layers were also scored alone, and the best was chosen on inner folds.")
    if analysis.partitions:
        sentences.append(
            "Variance, as R |R|, was partitioned between two models from their separate fits and "
            "a banded ridge on both."
        )
    if any("subject_maps" in result.summaries for result in results):
        blocks = f"blocks of up to {facts['block_seconds']} s"
        if analysis.unit == "sentence":
            blocks = "sentences, in blocks of a group's usual size"
        sentences.append(
            f"Single subjects' maps were tested by refitting after permuting {blocks}, pooling "
            "voxels of like autocorrelation, with control of the false discovery rate."
        )
    return sentences


def _describe_shifts(analysis: Analysis, tested: list[Result]) -> list[str]:
    facts, sentences, draws = analysis.facts, [], "circular shifts of each fold"
    if analysis.unit == "sentence":
        draws = "permutations of each fold's sentences or groups"
    elif facts.get("test"):
        draws = "circular shifts of each test story"
    if current := [result for result in tested if "null_voxels" in result.facts]:
        shifts = _either(sorted(result.params["shifts"] for result in current))
        voxels = _either(result.facts["null_voxels"] for result in current)
        sentences.append(
            f"P-values are from {shifts} {draws}, alike for all subjects with the same runs. The "
            "statistic was the product of held-out predictions and responses, summed over "
            f"{voxels} voxels of the set, at whichever of five penalties made it most extreme."
        )
        if facts.get("null_stand_in"):
            sentences.append(
                f"With over {MAX_ROWS:,} rows, only the first {STAND_IN_ROWS:,} of the last fold "
                "were predicted and shifted."
            )
        if facts.get("n_cohorts", 1) > 1:
            sentences.append(
                "The nulls of subjects with different runs were added as if fully dependent."
            )
        if any(math.isfinite(result.p_values["p_gain"]) for result in current):
            sentences.append("For a gain, the nuisance regressors were first regressed out.")
    if older := [result for result in tested if "null_voxels" not in result.facts]:  # release 0.1
        shifts = _either(sorted(result.params["shifts"] for result in older))
        samples = _either(f"{result.facts['sample']:,}" for result in older)
        sentences.append(
            f"The p-values of {', '.join(result.model for result in older)} are from {shifts} "
            f"refits with each fold circularly shifted, on {samples} voxels."
        )
    return sentences


def _describe_intervals(results: Results) -> list[str]:
    if not any(result.folds for result in results):
        return ["Intervals are 95%, over subjects, and hold for this story."]
    folds = "stretches of the test stories" if results.analysis.facts.get("test") else "folds"
    effects = f"subjects and {folds} as crossed random effects"
    if len(results[0].subjects) < SAMPLE_FROM:
        effects = f"the variance over {folds}, doubled since their fits are not independent"
    sentences = [f"Intervals are 95%, and they and the tests of differences took {effects}."]
    if any(len(members) > 1 for members in results.comparer.seeds.values()):
        sentences.append("Where a model had several seeds, a difference added their variance.")
    if len(results) > 2:
        sentences.append("Holm's method corrected for the number of pairs of models.")
    return sentences


def _describe_group(results: Results) -> list[str]:
    analysis = results.analysis
    components, statistics, sentences = analysis.facts["components"], analysis.statistics, []
    if analysis.facts.get("ceiling_from_repeats"):
        sentences.append(
            "Where a test story had repeats, the noise ceiling is the highest R to expect with "
            "their mean (Schoppe et al., 2016)."
        )
    elif results[0].has("noise_ceiling"):
        predictor = "their mean in the same channel"
        if components:
            predictor = f"a {components}-component shared response model fitted to the other folds"
        sentences.append(
            "The noise ceiling is the same score for a prediction of each subject from the others "
            f"with the same runs, by {predictor}."
        )
    if results.maps.testable:
        is_smoothed = analysis.space.kind == "volume" and statistics.smoothing_mm > 0
        smoothed = f"smoothed ({statistics.smoothing_mm:g} mm FWHM), " if is_smoothed else ""
        sides = "one-sided for R, two-sided for differences" if results.contrasts else "one-sided"
        sentences.append(
            f"Subjects' maps were {smoothed}tested with one-sample t-tests ({sides}) and "
            f"{describe_threshold(results)}."
        )
        if results.maps.allows_for_story:
            sentences.append(
                "To the variance over subjects, those tests added twice that over folds, taken as "
                "at least its mean among voxels with a like noise ceiling."
            )
    return [*sentences, *_describe_intervals(results)]


def _either(texts: Iterable[Any]) -> str:
    return " or ".join(dict.fromkeys(map(str, texts)))
