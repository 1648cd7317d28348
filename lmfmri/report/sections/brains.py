"""The fMRI sections of the report, in order. Each part appears wherever the results allow it."""

from lmfmri.data.space import write_image
from lmfmri.report.figures import charts
from lmfmri.report.figures.cortex import cortex_sets
from lmfmri.report.figures.surface import covers_cortex
from lmfmri.report.page import Page
from lmfmri.report.sections import controls
from lmfmri.report.sections.cortex import add_maps, volume
from lmfmri.report.sections.latencies import latencies
from lmfmri.report.sections.methods import (
    caption_intervals,
    describe_null,
    describe_threshold,
    describe_voxels,
    methods_paragraphs,
)
from lmfmri.report.titles import CONTRASTS
from lmfmri.results import overview
from lmfmri.results.contrasts import twins

_PERPLEXITY = (
    "Perplexity is the number of tokens that a model is, in effect, choosing among; it compares "
    "only within one tokenizer."
)


def add_brain_scores(page: Page) -> None:
    results, analysis = page.results, page.results.analysis
    page.begin(simulated=analysis.simulated)
    page.intervals = caption_intervals(results)
    if analysis.space.has_images:
        for name, space, channels, values in results.maps.files():
            write_image(page.out / "maps" / name, space, channels, values, results.maps.label(name))
    for add in (
        _scores,
        controls.gains,
        latencies,
        _where,
        controls.layers,
        controls.partitions,
        controls.subject_maps,
        _contrasts,
        _overlaps,
        _training,
    ):
        add(page)
    if older := [result.model for result in results if not result.folds]:
        page.notes.append(
            f"Release 0.1 kept no scores by fold for {', '.join(older)}. Until they are scored "
            "again they are in no comparison, and their intervals hold for this story only."
        )
    if results.scoreboard and results.scoreboard.failed:
        page.notes.append(f"These failed: {', '.join(results.scoreboard.failed)}.")
    page.notes += analysis.facts["notes"]
    page.methods += methods_paragraphs(results)
    page.hashes |= analysis.facts["hashes"]
    page.hashes |= {f"Model {r.model}": r.source.split("/")[1] for r in results}


def _scored_over(page: Page) -> str:
    return f"Scores are over {describe_voxels(page.results.analysis)}."


def _scores(page: Page) -> None:
    section, best, maps = "Scores", page.results[: charts.MAX_ROWS], page.results.maps
    names, analysis = [result.model for result in best], page.results.analysis
    caption = f"Each subject (dots) and their mean. Open circles are untrained. {page.intervals}"
    dots = charts.by_subject(
        best, "brain_score", "Brain score (mean R)", {"noise ceiling": best[0].ceiling}
    )
    page.figure(section, "brain_scores", dots, caption, names)
    caption = f"{_scored_over(page)} {page.intervals} {describe_null(analysis)}"
    caption = f"{caption} {page.results.ceiling_problem or ''}".strip()
    page.table(section, "models", f"{caption} {_PERPLEXITY}")
    page.save_table("folds")
    page.save_table("comparisons")
    caption = (
        f"The best model, a, less each other. {page.intervals} The corrected p allows for all "
        "pairs of models, which are in comparisons.parquet."
    )
    page.table(section, "against_best", caption)
    if maps.has_many_voxels:
        chosen = maps.voxels["overall"]
        ordered = sorted(best, key=lambda r: (str(r.id.trained()), r.trained))
        scores = {r.model: (r, maps.mean(r.model)[chosen]) for r in ordered}
        effects = {r.model: (r, maps.training_effect(r)[chosen]) for r in twins(ordered)}
        is_reliable = "srm25" in analysis.voxel_set
        where = "the SRM25 set from all runs" if is_reliable else describe_voxels(analysis)
        boxes = f"over {where}: median, quartiles, and 5th to 95th percentiles."
        figure = charts.distributions(scores, "R, averaged over subjects")
        page.figure(section, "distributions", figure, f"R {boxes} Open boxes are untrained.", names)
        figure = charts.distributions(effects, "R trained − R untrained")
        page.figure(
            section, "training_gains", figure, f"The effect of training {boxes}", list(effects)
        )
    page.table(section, "seeds", "The mean and standard deviation over seeds.")


def _where(page: Page) -> None:
    section, analysis, maps = "Where", page.results.analysis, page.results.maps
    names = [result.model for result in page.results]
    if not maps.is_shared:
        return
    if "srm25" in analysis.voxel_set:
        caption = "The SRM25 set from all runs, coloured by how well the other subjects predict it."
        reliable = {"": (maps.voxels["ceiling_map"], maps.voxels["overall"])}
        add_maps(page, section, "reliable_voxels", reliable, caption, names)
    if maps.testable:
        tests = {name: maps.test({name: 1}, two_sided=False) for name in names}
        shown = {name: (test.effect, test.significant) for name, test in tests.items()}
        threshold = describe_threshold(page.results)
    else:
        shown = {name: (maps.mean(name), maps.mean(name) > 0) for name in names}
        threshold = "with too few subjects to test"
    caption = f"Mean R where it is above zero, {threshold}."
    add_maps(page, section, "mean_r", shown, caption, names, also_alone=True)
    page.table(
        section, "regions", f"Mean R over all voxels of each region, unsmoothed. {page.intervals}"
    )


def _contrasts(page: Page) -> None:
    section, results, tests = "Contrasts", page.results, page.results.maps.contrast_tests
    threshold = f"two-sided, {describe_threshold(results)}"
    caption = f"Differences in brain score, and in gain. {_scored_over(page)} {page.intervals}"
    caption += " Each p is for its contrast alone."
    if tests:
        caption += f" Significant voxels are counted over the whole mask, {threshold}."
    page.table(section, "contrasts", caption)
    for kind, title in CONTRASTS.items():
        members = [c for c in results.contrasts if c.kind == kind and c.title in tests]
        shown = {c.title: (tests[c.title].effect, tests[c.title].significant) for c in members}
        names, caption = (
            [name for each in members for name in each.weights],
            f"{title}: {threshold}.",
        )
        add_maps(
            page,
            section,
            f"contrast_{kind}",
            shown,
            caption,
            names,
            label="Difference in R",
            signed=True,
        )


def _overlaps(page: Page) -> None:
    maps, space = page.results.maps, page.results.analysis.space
    caption = (
        "The percentage shared among each model's top 10% of all voxels, by the effect of "
        "training and by the R of its untrained twin."
    )
    page.table("Overlaps", "overlaps", caption, digits=0)
    if not (maps.tops and covers_cortex(space)):
        return
    (trained, untrained), names = maps.shared_tops(), list(maps.tops["untrained"])
    sets = {
        "effect of training": (volume(page, trained) > 0, "#009E73"),
        "untrained": (volume(page, untrained) > 0, "#D55E00"),
        "both": (volume(page, trained & untrained) > 0, "#0072B2"),
    }
    caption = (
        f"Voxels in the top 10% of all of {', '.join(names)}: {trained.sum():,} by the effect of "
        f"training, {untrained.sum():,} by untrained R, and "
        f"{(trained & untrained).sum():,} by both."
    )
    page.figure(
        "Overlaps", "overlaps", cortex_sets(space, volume(page, trained), sets), caption, names
    )


def _training(page: Page) -> None:
    section, results = "Training and perplexity", page.results[: charts.MAX_ROWS]
    names = [result.model for result in results if result.trained]
    if compared := overview.with_bits_per_byte(page.results):
        caption = (
            "Brain score against bits per byte, which compares across tokenizers. The rank "
            f"correlation is {overview.rank_correlation(compared):+.2f}. {page.intervals}"
        )
        page.figure(section, "bits_per_byte", charts.bits_against_score(compared), caption, names)
    caption = f"Score against perplexity. Lines join a model's checkpoints. {page.intervals}"
    page.figure(section, "perplexity", charts.perplexity_against_score(results), caption, names)
    caption = f"Brain score by what the sweep varied. {page.intervals}"
    page.figure(section, "settings", charts.score_by_setting(results), caption, names)
    caption = f"Brain score against the number of parameters. {page.intervals}"
    page.figure(section, "sizes", charts.score_by_size(results), caption, names)
    caption = "Validation loss (solid) and training loss (dotted), leaving out step 0."
    if any(result.params.get("recipe") == "fast" for result in results):
        caption += " The fast recipe's training loss is over a sample of the vocabulary."
    page.figure(section, "convergence", charts.convergence(results), caption, names)
