"""What a sweep would do and need, without doing it. Sizes are estimates."""

from collections import Counter

from lmfmri.actors.capacity import allowed_cpus
from lmfmri.actors.runtime import Runtime
from lmfmri.corpus.settings import BOOK_BYTES, WIKIPEDIA_BYTES
from lmfmri.data.subject import Shard, load_subject
from lmfmri.models.sources import Source
from lmfmri.sweep.hours import Hours, estimate_hours
from lmfmri.sweep.models import ngram_model, trained_model
from lmfmri.sweep.plan import Plan
from lmfmri.terminal import print_table
from lmfmri.training.job import Job

_MAX_ROWS = 200
_BYTES_PER_TOKEN = 4.3


def print_plan(plan: Plan, runtime: Runtime) -> None:
    resources, rows, shards = plan.sweep.resources, [], _shards(plan)
    states = {job.key: _job_state(plan, job, shards) for job in plan.jobs}
    left = {job.key: _n_tokens(plan, job) for job in plan.jobs if "train" in states[job.key]}
    hours = estimate_hours(plan, runtime, left) if left else Hours({}, 0, 0)
    for job in plan.jobs:
        settings, passes = job.settings, _n_tokens(plan, job) * job.settings.epochs
        sizes = [f"{settings.size.n_parameters / 1e6:,.1f} M", f"{passes / 1e6:,.1f} M"]
        rows.append(
            [
                settings.name,
                states[job.key],
                *sizes,
                f"{settings.size.memory_bytes / 1e9:.1f} GB",
                _duration(hours.by_training[job.key]) if job.key in left else "",
            ]
        )
    for ngram in plan.ngrams:
        sources = [ngram_model(ngram).source]
        state = _model_state(plan, sources, shards) if plan.store.has(ngram.key) else "to count"
        rows.append([ngram.settings.name, state, "", "", "", ""])
    rows += [
        [model.name, _model_state(plan, list(model.sources.values()), shards), "", "", "", ""]
        for model in plan.published
    ]

    lines = [f"ERP trials: {plan.trials.describe()}"] if plan.trials else []
    if scoring := plan.scoring:
        prepared = sum(map(plan.store.has, scoring.subject_keys.values()))
        largest = max(scoring.study.participants.values(), key=lambda each: len(each.channels))
        lines.append(
            f"Study: {len(scoring.subject_keys)} subjects ({prepared} prepared), "
            f"{len(largest.channels):,} voxels, {len(largest.splits.folds)} folds."
        )
    gpus = "every visible GPU" if resources.gpus is None else f"{resources.gpus} GPUs"
    cpus = resources.cpus or allowed_cpus()
    if runtime.attached:
        cluster = runtime.capacity()
        cpus, gpus = cluster.slots(1), f"{cluster.gpus} GPUs, with the cluster at its largest"
    share = "one GPU, if any" if resources.trial_gpus is None else f"{resources.trial_gpus:g} GPUs"
    disk = _disk(plan)
    lines += [
        f"Resources: {cpus} CPUs and {gpus}. A trial takes "
        f"{resources.trial_cpus or 'an equal share of the'} CPUs and {share}"
        + (f"; a scoring actor up to {plan.scoring.memory_gb:.2g} GB." if plan.scoring else "."),
        f"Disk when finished: about {sum(disk.values()) / 1e9:,.2f} GB ("
        + ", ".join(f"{name} {size / 1e9:,.2f}" for name, size in disk.items())
        + ").",
    ]
    if left:
        lines.append(
            f"Training from the start takes about {_duration(hours.clock)} and "
            f"{hours.on_gpus:,.1f} GPU-hours, by a few timed steps."
        )
    n_others = len(rows) - len(plan.jobs)
    title = f"Sweep {plan.sweep.name}: {len(plan.jobs)} trials, {n_others} other models"
    headings = ["model", "state", "parameters", "tokens seen", "memory to train", "time"]
    if len(rows) > _MAX_ROWS:
        counts = ", ".join(f"{n:,} {state}" for state, n in Counter(r[1] for r in rows).items())
        lines.insert(0, f"The first {_MAX_ROWS} are listed. In all: {counts}.")
    print_table(title, headings, rows[:_MAX_ROWS], "\n".join(lines))


def _duration(hours: float) -> str:
    return f"{hours:,.1f} h" if hours >= 1 else f"{60 * hours:.2g} min"


def _is_tokenised(plan: Plan, job: Job) -> bool:
    return plan.store.has(job.tokens.count_key)


def _job_state(plan: Plan, job: Job, shards: list[Shard] | None) -> str:
    history = job.read_history(plan.store)
    if history.diverged_at is not None:
        return "diverged"
    if not _is_tokenised(plan, job) or not plan.is_trained(job):
        return "partly trained" if plan.store.has(job.state_key) else "to train"
    return _model_state(
        plan, list(trained_model(plan.store, job, plan.steps(job)).sources.values()), shards
    )


def _model_state(plan: Plan, sources: list[Source], shards: list[Shard] | None) -> str:
    store, scoring = plan.store, plan.scoring
    stored = not any(store.missing(plan.extraction.keys(source)) for source in sources)
    if stored and scoring:
        # Those between the ends may be thinned, and are scored before the last.
        stored = shards is not None and not any(
            scoring.regression.missing(store, scoring.problem(source, design), shards)
            for source in (sources[0], sources[-1])
            for design in plan.sweep.designs
        )
    return "stored" if stored else "to score"


def _shards(plan: Plan) -> list[Shard] | None:
    """Return None while a subject is still to be prepared."""
    if plan.scoring is None:
        return []
    keys, own = plan.scoring.subject_keys, plan.scoring.study.participants
    if plan.store.missing(keys.values()):
        return None
    subjects = (load_subject(plan.store, name, key, own[name]) for name, key in keys.items())
    return [shard for subject in subjects for shard in subject.shards]


def _n_tokens(plan: Plan, job: Job) -> float:
    if _is_tokenised(plan, job):
        return job.tokens.n_tokens(plan.store)
    corpus = job.corpus.settings
    books, wikipedia = job.corpus.source_bytes
    scale = min(corpus.scale, books * (1 - 2 * corpus.held_out) / BOOK_BYTES["xlarge"])
    sizes = {name: size * scale for name, size in BOOK_BYTES.items()}
    sizes["wikipedia"] = min(wikipedia, WIKIPEDIA_BYTES * corpus.scale)
    sizes["full"] = sizes["xlarge"] + sizes["wikipedia"]
    return sizes[job.settings.corpus] / _BYTES_PER_TOKEN


def _disk(plan: Plan) -> dict[str, float]:
    sweep = plan.sweep
    n_steps = 2 + sweep.checkpoints + 2 * sweep.early_stopping
    n_published = sum(len(model.sources) for model in plan.published)
    features = sum(s.n_features for model in plan.published for s in model.sources.values())
    text, weights = float(sum(plan.corpus.source_bytes) if plan.corpus else 0), 0.0
    text += 2 * sum({job.tokens.tokenizer_key: _n_tokens(plan, job) for job in plan.jobs}.values())
    for job in plan.jobs:
        settings = job.settings
        text += sum(
            settings.kind.other_entries(settings, job.tokens, _n_tokens(plan, job)).values()
        )
        weights += n_steps * settings.size.checkpoint_bytes
        features += n_steps * settings.size.n_features
    if plan.scoring is None:
        return {"text": text, "checkpoints": weights}
    study = plan.scoring.study
    n_scans = sum(run.clock.n for run in study.runs)
    sizes = [(len(p.channels), p.splits) for p in study.participants.values()]
    n_scored = n_published + n_steps * len(plan.jobs)
    per_model = sum(n * ((10 + 8 * sweep.controls.gain) * len(own.labels) + 8) for n, own in sizes)
    scores = (4 * n_scans * features + per_model * n_scored) * len(sweep.designs)
    return {
        "BOLD": sum(4 * sum(own.run_rows) * (n + sum(own.run_rows)) for n, own in sizes),
        "text": text,
        "checkpoints": weights,
        "scores": scores,
    }
