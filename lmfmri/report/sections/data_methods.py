"""What the methods say of the data and their folds, for each shape of study."""

from lmfmri.report.sections.model_methods import count
from lmfmri.results.analysis import Analysis

_MAX_NAMED = 12


def describe_data(analysis: Analysis, n_subjects: int) -> str:
    facts = analysis.facts
    sentences = ["The data are SIMULATED."] if analysis.simulated else []
    sentences.append(f"We analysed {count(n_subjects, 'subject')} who {_task(analysis)}.")
    if facts["left_out"]:
        sentences.append(f"Left out as unusable or as copies: {', '.join(facts['left_out'])}.")
    if facts.get("shape") == "stories":
        sentences.append("Each recording was cut to the scans during its story.")
    elif any(facts["first_scan_at"]):
        times = ", ".join(f"{time:g}" for time in dict.fromkeys(facts["first_scan_at"]))
        sentences.append(f"The first scan of a run sampled the stimulus at {times} s.")
    if facts["resample"]:
        sentences.append(f"Images were resampled to {facts['resample']:g} mm by cubic spline.")
    if analysis.own_grids:
        sentences.append("Each subject was analysed in its own space.")
    elif analysis.space.kind == "volume":
        origin = (
            "of a given mask" if facts["masked"] else "present in at least half of the subjects"
        )
        sentences.append(f"We kept {len(analysis.channels):,} voxels, those {origin}.")
    if n_censored := facts.get("n_censored"):
        causes = [
            "missing or unusable",
            *(f"{n} above {most:g}" for n, most in facts["censor"].items()),
        ]
        sentences.append(f"We censored {count(n_censored, analysis.unit)} ({'; '.join(causes)}).")
    confounds = f", cleared of {', '.join(facts['confounds'])}," if facts["confounds"] else ""
    if analysis.unit == "sentence":
        return " ".join([*sentences, "Responses were z-scored."])
    if analysis.unit == "word":
        latencies = analysis.space.latencies
        sentences.append(
            f"Each sensor was low-pass filtered and sampled at {len(latencies)} latencies, from "
            f"{latencies[0]:g} to {latencies[-1]:g} s after each word's onset. Every sensor and "
            "latency was one target."
        )
    return " ".join([*sentences, f"Each run was linearly detrended{confounds} and z-scored."])


def describe_folds(analysis: Analysis) -> str:
    facts = analysis.facts
    sizes = facts.get("n_folds", [len(facts["fold_scans"])])
    number = f"{min(sizes)} to {max(sizes)}" if sizes[1:] else str(sizes[0])
    if analysis.unit == "sentence":
        kind = "of consecutive sentences, with no group split"
    elif facts.get("shape") == "stories":
        kind = "of whole stories, or of blocks with gaps for a subject with fewer than three"
    elif len(facts["fold_scans"]) == len(facts["scans"]):
        kind = "one per run"
    else:
        kind = "contiguous blocks with gaps between them"
    if test := ", ".join(facts.get("test", [])):
        return f"Ridge regression was tuned in {number} folds, {kind}, and tested on {test} alone."
    return f"Ridge regression was nested in {number} folds, {kind}."


def _task(analysis: Analysis) -> str:
    facts, scans = analysis.facts, analysis.facts["scans"]
    if analysis.unit == "sentence":
        return f"responded to {count(scans[0], 'sentence')}"
    if analysis.unit == "word":
        return f"heard {sum(scans):,} words in {count(len(scans), 'run')}"
    if facts.get("shape") == "stories":
        stories, least, most = facts["stories"], min(facts["n_rows"]), max(facts["n_rows"])
        names = f" ({', '.join(stories)})" if len(stories) <= _MAX_NAMED else ""
        rows = f"{least:,} to {most:,}" if least < most else f"{most:,}"
        return (
            f"heard {'the' if facts['n_cohorts'] == 1 else 'one or more of'} "
            f"{len(stories)} stories{names}, of {facts['n_words']:,} words in all ({rows} scans a "
            f"subject, TR {' or '.join(f'{tr:g}' for tr in facts['trs'])} s)"
        )
    return (
        f"heard {facts['n_words']:,} words in {count(len(scans), 'run')} ({sum(scans):,} scans, "
        f"TR {facts['tr']:g} s)"
    )
