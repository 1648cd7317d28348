"""A methods paragraph, made from the settings that the results really had."""

from lmfmri.report.analysis import Analysis
from lmfmri.report.results import Result
from lmfmri.stats.group import MIN_SUBJECTS, Statistics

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
    alphas, context, scans = facts["alphas"], facts["context"], facts["scans"]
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

    marks = f" and each of {facts['n_marks']:,} punctuation marks" if facts["n_marks"] else ""
    earlier = (
        "" if context["sentences"] is None else f" and {context['sentences']} earlier sentences"
    )
    sentences += [
        f"For each word{marks} we took a model's embedding and all its layers, averaged over "
        f"sub-words, and divided each layer by its mean L2 norm. Transformers read at most "
        f"{context['tokens']} tokens{earlier}. Each token was a 1 s boxcar at its offset, "
        "convolved with SPM's haemodynamic response.",
        f"Ridge regression was nested in {len(facts['fold_scans'])} folds, "
        + (
            "one per run"
            if facts["fold_scans"] == scans
            else "contiguous blocks with gaps between them"
        )
        + f". Inner folds chose each voxel's penalty by {criterion} "
        f"from {_count(len(alphas), 'value')} between {alphas[0]:g} and {alphas[-1]:g}. The brain "
        f"score is the mean test correlation over {describe_voxels(analysis)}.",
    ]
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
        f"Intervals and tests are over subjects, and hold for this story. Software: {versions}."
    )
    return " ".join(sentences)


def _count(n: int, noun: str) -> str:
    return f"{n} {noun}{'s' * (n != 1)}"
