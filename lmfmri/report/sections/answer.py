"""The report's opening: what was found, in plain words, with each term explained."""

from lmfmri.erp.settings import NO_PREDICTOR
from lmfmri.report.sections.methods import name_null
from lmfmri.results import Results, overview
from lmfmri.results.overview import LEVEL
from lmfmri.stats.paired import SAMPLE_FROM, Estimate

_MAX_NAMED = 8


def answer(results: Results) -> list[str]:
    """Return its paragraphs."""
    paragraphs = []
    if results:
        paragraphs += [_best(results), _gain(results), _training(results), _trend(results)]
    if results.comparison:
        paragraphs.append(_erp(results))
    return [text for text in paragraphs if text]


def describe_ties(results: Results) -> str:
    """Say which models cannot be told from the best."""
    table, best = results.table("against_best"), results[0].model
    if table.empty:
        return ""
    n_others = int((table["measure"] == "brain_score").sum())
    tied = overview.tied_with_best(results)
    test = f"at {LEVEL:.0%}, corrected for the number of pairs"
    if not tied:
        others = "the other model" if n_others == 1 else "all the others"
        return f"{best} scores above {others} ({test})."
    if len(tied) == n_others > _MAX_NAMED:
        return f"These data cannot tell {best} from any of the others ({test})."
    rest = f" It scores above the other {n_others - len(tied)}." if n_others > len(tied) else ""
    return f"These data cannot tell {best} from {_names(tied, 'or')} ({test}).{rest}"


def _best(results: Results) -> str:
    best = results[0]
    subject = (
        f"The best of {len(results)} models is {best.model}, with"
        if len(results) > 1
        else f"{best.model} has"
    )
    stimuli = (
        "other sentences" if results.analysis.unit == "sentence" else "other stretches of story"
    )
    source = f"other subjects and {stimuli}" if len(best.subjects) >= SAMPLE_FROM else stimuli
    channels = "sensors, latencies" if results.analysis.unit == "word" else "voxels"
    sentences = [
        f"{subject} a brain score of {_with_interval(best.estimate())}. A brain score is the "
        "correlation, R, between a model's prediction and responses that it was not fitted to, "
        f"averaged over {channels} and subjects. The brackets hold a 95% interval, which "
        f"allows for {source if best.folds else 'other listeners'}.",
        describe_ties(results),
    ]
    if best.has("noise_ceiling"):
        share = f"The best score is {results.share_of_ceiling(best.brain_score):.0%} of it."
        meaning = "the score of predicting each subject from the others"
        if results.analysis.facts.get("ceiling_from_repeats"):
            meaning = "the best score to expect given how the test story's repeats differ"
        sentences.append(
            f"The noise ceiling, {meaning}, is {best.ceiling:.3f}. "
            f"{results.ceiling_problem or share}"
        )
    return " ".join(filter(None, sentences))


def _gain(results: Results) -> str:
    if not (best := results[0]).has("gain"):
        return ""
    baseline, p = best.mean("baseline_score"), best.p_values["p_gain"]
    joint = baseline + best.mean("gain")
    text = (
        "Simple properties of the words, such as their length and frequency, score "
        f"{baseline:.3f} without any language model. That is the baseline, or nuisance model. "
        f"Together with {best.model} they reach a joint score of {joint:.3f}. "
        f"The difference is the model's gain: {_with_interval(best.estimate('gain'))}."
    )
    if not p >= 0:  # it was not tested
        return text
    verdict = "is more than" if p <= LEVEL else "cannot be told from"
    null = name_null(results.analysis)
    return f"{text} On these stimuli that {verdict} chance (p = {p:.2g}, against {null})."


def _training(results: Results) -> str:
    sentences = []
    for measure, noun in (("brain_score", "brain score"), ("gain", "gain")):
        groups: dict[str, list[str]] = {}
        for model, found, p in overview.training_effects(results, measure):
            direction = "raised" if found.value > 0 else "lowered"
            verb = direction if p <= LEVEL else "did not clearly change"
            groups.setdefault(verb, []).append(f"{model} ({found.value:+.3f})")
        sentences += [
            f"Training {verb} the {noun} of {_names(own)}." for verb, own in groups.items()
        ]
    if not sentences:
        return ""
    return " ".join(
        ["A model's untrained twin is the same network with random weights.", *sentences]
    )


def _trend(results: Results) -> str:
    if not (models := overview.with_bits_per_byte(results)):
        return ""
    return (
        "Bits per byte says how well a model predicts text, and less is better. Across the "
        f"{len(models)} trained models that have it, its rank correlation with the brain score is "
        f"{overview.rank_correlation(models):+.2f}; below zero, the better language model is the "
        "better model of the brain. This describes these models, and is no test."
    )


def _erp(results: Results) -> str:
    if not (leaders := overview.best_predictors(results)):
        return ""
    measure = "by elpd, the log-probability that a fit gives to amplitudes left out of it"
    best, *tied = [name for name in leaders if name != NO_PREDICTOR] or [""]
    if leaders[0] == NO_PREDICTOR:
        return f"No predictor of the ERPs does better than having none, {measure}."
    sentences = [f"The best predictor of the ERPs is {best}, {measure}."]
    if tied:
        sentences.append(f"It is within two standard errors of {_names(tied)}, and so tied.")
    verdict = "cannot be told from" if NO_PREDICTOR in leaders else "is clearly better than"
    sentences.append(f"It {verdict} having no predictor.")
    table = results.table("erp_loo_by_component")
    if not table.empty and table["component"].nunique() > 1:
        firsts = table.drop_duplicates("component")
        own = [f"{row.predictor} for {row.component}" for row in firsts.itertuples()]
        sentences.append(f"That pools all components. One at a time, the best are {_names(own)}.")
    return " ".join(sentences)


def _with_interval(found: Estimate) -> str:
    return (
        f"{found.value:.3f} ({found.low:.3f} to {found.high:.3f})"
        if found.high >= found.low
        else f"{found.value:.3f}"
    )


def _names(names: list[str], word: str = "and") -> str:
    if len(names) > _MAX_NAMED:
        names = [*names[: _MAX_NAMED - 1], f"{len(names) - _MAX_NAMED + 1} more"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
