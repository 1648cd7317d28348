"""A methods paragraph, made from the settings that the results really had."""

import math
from collections.abc import Iterable
from typing import Any

from lmfmri.models.nuisance import NAMES
from lmfmri.report.analysis import Analysis
from lmfmri.report.results import Result
from lmfmri.stats.group import MIN_SUBJECTS, Statistics

INTERVALS = "Intervals are 95%, over subjects, and hold for this story."
SHIFTS = "Any p is against shifts of the stimulus in time."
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


def describe_voxels(analysis: Analysis) -> str:
    reliable = "the 25% of voxels best predicted from the other subjects by a shared response model"
    descriptions = {
        "srm25": f"{reliable}, chosen for each fold without its test run (SRM25)",
        "srm25-all-runs": f"{reliable}, chosen once from all runs (SRM25)",
        "all": f"all {len(analysis.channels):,} channels",
    }
    return descriptions.get(analysis.voxel_set, f"the voxels of the {analysis.voxel_set}")


def describe_threshold(statistics: Statistics) -> str:
    correction = _CORRECTIONS[statistics.correction].format(permutations=statistics.permutations)
    return f"thresholded at {statistics.level:g} by {correction}"


def methods_paragraph(analysis: Analysis, results: list[Result]) -> str:
    facts, statistics, n_subjects = analysis.facts, analysis.statistics, len(results[0].subjects)
    alphas, scans = facts["alphas"], facts["scans"]
    widened = ", a grid that was moved and widened to suit the features" * facts["widen"]
    criterion = "R" if facts["criterion"] == "r" else "R²"
    volume = analysis.grid.kind == "volume"
    sentences = ["The data are SIMULATED."] * analysis.simulated
    sentences.append(
        f"We analysed {_count(n_subjects, 'subject')} who heard {facts['n_words']:,} words in "
        f"{_count(len(scans), 'run')} ({sum(scans):,} scans, TR {facts['tr']:g} s)."
    )
    if facts["left_out"]:
        sentences.append(f"Left out for having no usable channel: {', '.join(facts['left_out'])}.")
    if any(facts["first_scan_at"]):
        times = ", ".join(f"{time:g}" for time in dict.fromkeys(facts["first_scan_at"]))
        sentences.append(f"The first scan of a run sampled the stimulus at {times} s.")
    if facts["resample"]:
        sentences.append(f"Images were resampled to {facts['resample']:g} mm by cubic spline.")
    if volume:
        origin = (
            "those of a given mask"
            if facts["masked"]
            else "those present in at least half of the subjects"
        )
        sentences.append(f"We kept {len(analysis.channels):,} voxels, {origin}.")
    confounds = f", cleared of {', '.join(facts['confounds'])}," if facts["confounds"] else ""
    sentences.append(f"Each run was linearly detrended{confounds} and z-scored.")

    sentences += [
        _describe_designs(facts),
        f"Ridge regression was nested in {len(facts['fold_scans'])} folds, "
        + (
            "one per run"
            if facts["fold_scans"] == scans
            else "contiguous blocks with gaps between them"
        )
        + f". Inner folds chose each voxel's penalty by {criterion} "
        f"from {_count(len(alphas), 'value')} between {alphas[0]:g} and {alphas[-1]:g}"
        f"{widened}. The brain score is the mean test correlation over "
        f"{describe_voxels(analysis)}.",
    ]
    sentences += _describe_controls(facts, results)
    if n_subjects > 1:
        model = f"a {facts['components']}-component shared response model fitted to the other runs"
        sentences.append(
            "The noise ceiling is the same score for a prediction of each subject from the "
            f"others, by {model if facts['components'] else 'their mean in the same channel'}."
        )
    if analysis.grid.kind != "matrix" and n_subjects >= MIN_SUBJECTS:
        smoothed = f"smoothed ({statistics.smoothing_mm:g} mm FWHM), " * (
            volume and statistics.smoothing_mm > 0
        )
        sentences.append(
            f"Subjects' maps were {smoothed}tested with one-sample t-tests (one-sided for R, "
            f"two-sided for differences) and {describe_threshold(statistics)}."
        )
    versions = ", ".join(f"{name} {number}" for name, number in facts["versions"].items())
    sentences.append(
        f"Intervals and maps are over subjects, and hold for this story. Software: {versions}."
    )
    return " ".join(sentences)


def _describe_designs(facts: dict[str, Any]) -> str:
    designs = facts["designs"]

    def either(texts: Iterable[Any]) -> str:
        return " or ".join(dict.fromkeys(map(str, texts)))

    marks = f" and each of {facts['n_marks']:,} punctuation marks" if facts["n_marks"] else ""
    contexts = (
        f"{d['context_tokens']} tokens"
        + f" and {d['context_sentences']} earlier sentences" * (d["context_sentences"] is not None)
        for d in designs
    )
    responses = (
        _RESPONSES[d["hrf"]].format(
            event=d["event"], delays=", ".join(f"{n:g}" for n in d["delays"])
        )
        for d in designs
    )
    trimmed = f" We left out {either(d['trim'] for d in designs)} scans at each end of each run."
    return (
        f"For each word{marks} we took a model's embedding and all its layers, pooled sub-words "
        f"({either(d['pooling'] for d in designs)}), and divided each layer by its mean L2 norm. "
        f"Transformers read at most {either(contexts)}. Each token was {either(responses)}."
    ) + trimmed * any(design["trim"] for design in designs)


def _describe_controls(facts: dict[str, Any], results: list[Result]) -> list[str]:
    sentences = []
    if any(math.isfinite(result.mean("gain")) for result in results):
        names = [*NAMES, *["punctuation rate"] * bool(facts["n_marks"]), *facts["regressors"]]
        sentences.append(
            f"A model's gain is the score of a banded ridge on its features and on nuisance "
            f"regressors ({', '.join(names)}), less that of the regressors alone."
        )
    if shifts := sorted({result.params["shifts"] for result in results} - {0}):
        sentences.append(
            f"P-values are from {' or '.join(map(str, shifts))} refits with the stimulus of each "
            f"fold circularly shifted, alike for all subjects, on {facts['sample']:,} of their "
            "voxels; for a gain, the part that the nuisance explains stayed in place, and a null "
            "below zero was centred on zero."
        )
    if any("layers" in result.summaries for result in results):
        sentences.append("Layers were also scored alone, and the best was chosen on inner folds.")
    if any("subject_maps" in result.summaries for result in results):
        sentences.append(
            f"Single subjects' maps were tested by refitting after permuting blocks of up to "
            f"{facts['block_seconds']} s, pooling voxels of like autocorrelation, with control of "
            "the false discovery rate."
        )
    return sentences


def _count(n: int, noun: str) -> str:
    return f"{n} {noun}{'s' * (n != 1)}"
