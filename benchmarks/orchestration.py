"""What Ray, the store and the driver cost, on SIMULATED studies. `peer` is a budget, or the solver.

It needs about 7 GB of temporary disk.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import report, seconds
from paper_scale import describe_model, simulate

from lmfmri.actors.pool import Pool
from lmfmri.actors.runtime import Runtime
from lmfmri.data.simulate import simulate_corpus, simulate_study
from lmfmri.data.subject import map_subject
from lmfmri.encoding import nested_ridge
from lmfmri.events import Events
from lmfmri.scoring.extraction import read_design
from lmfmri.sweep import PAPER_ALPHAS, Corpus, Sweep, grid
from lmfmri.sweep.evaluation import Evaluation
from lmfmri.sweep.folder import open_store
from lmfmri.sweep.models import trained_model
from lmfmri.sweep.plan import make_plan, read_inputs
from lmfmri.sweep.stages import prepare_corpus, prepare_panel, prepare_subjects, prepare_tokens
from lmfmri.sweep.status import Ledger

# Not getrusage, whose peak a child inherits from this process.
_PEAK = "import sys; from lmfmri import api; api.score(*sys.argv[1:]); "
_PEAK += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def actors_against_the_solver(folder, n_subjects):
    """From a stored design and subjects to stored shards, the actors' start included."""
    simulate(folder, n_subjects, 26164)
    plain = {"alphas": PAPER_ALPHAS, "controls": {"gain": False}}
    sweep = Sweep(study=folder / "study.yaml", models=[describe_model(folder)], **plain)
    store = open_store(folder)
    with Runtime() as runtime:
        plan = make_plan(sweep, store, runtime, *read_inputs(sweep))
        scoring, source = plan.scoring, plan.published[0].source
        subjects, _ = prepare_subjects(runtime, store, scoring.study, scoring.subject_keys)
        features = Evaluation(runtime, plan, None, Ledger(store, "", folder), Events())
        features.expect(plan.published)
        features.complete(plan.published)
        shards, problem = (
            [s for each in subjects for s in each.shards],
            scoring.problem(source, sweep.designs[0]),
        )
        pool = Pool(runtime, store, scoring.regression, {problem: shards}, 2, scoring.memory_gb)
        ours, failures = seconds(pool.score)
        assert not failures
    designs = read_design(store, problem.design)[0]
    stacked = np.vstack([map_subject(store, subject.key) for subject in subjects]).T
    responses = np.split(stacked, np.cumsum([len(design) for design in designs])[:-1])
    peer, scores = seconds(nested_ridge, designs, responses)
    stored = [store.read_arrays(key) for key in scoring.regression.keys(problem, shards)]
    r, inner = (np.hstack([each[name] for each in stored]) for name in ("r", "inner"))
    assert np.abs(inner - scores.fold_inner).max() < 1e-5
    # Only where two alphas tie within rounding may the other have been taken.
    assert np.mean(np.abs(r - scores.fold_r) > 1e-5) < 1e-3
    report(f"scoring {n_subjects} subjects through actors", ours, peer, "s")


def rerun(folder):
    command = [sys.executable, "-m", "lmfmri", "demo", "--out", folder]
    times = [seconds(subprocess.run, command, check=True, capture_output=True)[0] for _ in range(4)]
    report("rerunning the finished demo", float(np.median(times[1:])), 5, "s")


def planning(folder):
    """With the corpus tokenised: list every checkpoint, and find all that each one lacks."""
    study, books = simulate_study(folder), simulate_corpus(folder / "books")
    store = open_store(folder)

    def plan_all(runtime, sweep):
        plan = make_plan(sweep, store, runtime, *read_inputs(sweep))
        assert not any(map(plan.is_trained, plan.jobs))
        entries = [trained_model(store, job, plan.steps(job)) for job in plan.jobs]
        Evaluation(runtime, plan, panel, Ledger(store, "", folder), Events()).expect(entries)
        sources = [source for entry in entries for source in entry.sources.values()]
        store.missing(key for source in sources for key in plan.extraction.keys(source))
        for source in sources:
            plan.scoring.regression.missing(
                store, plan.scoring.problem(source, sweep.designs[0]), shards
            )
        return len(sources)

    with Runtime() as runtime:
        sweep = Sweep(study=study, corpus=Corpus(books=books), models=grid(family="gpt2"))
        plan = make_plan(sweep, store, runtime, *read_inputs(sweep))
        subjects, _ = prepare_subjects(
            runtime, store, plan.scoring.study, plan.scoring.subject_keys
        )
        panel, _ = prepare_panel(runtime, plan.scoring, subjects, sweep.components)
        shards = [shard for subject in subjects for shard in subject.shards]
        prepare_corpus(runtime, store, plan.corpus, plan.extraction.texts)
        prepare_tokens(runtime, store, [plan.jobs[0].tokens])
        for n_models, between in ((100, 98), (5000, 0)):
            models = grid(family="gpt2", seed=range(n_models), epochs=1000)
            took, n = seconds(plan_all, runtime, sweep.changed(models=models, checkpoints=between))
            report(f"planning {n:,} checkpoints of {n_models:,} trainings", took, 10, "s")


def driver_memory(folder):
    peaks = []
    for n_subjects in (5, 50):
        (own := folder / str(n_subjects)).mkdir()
        simulate(own, n_subjects, 1000)
        command = [sys.executable, "-c", _PEAK, own / "study.yaml", "word-rate", own / "out"]
        peaks.append(int(subprocess.check_output(command, text=True).split()[-1]) / 1e3)
    report("the driver's peak with 50 subjects, against 5", peaks[1], peaks[0], "MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"rerun": rerun, "planning": planning, "memory": driver_memory}
    parts["actors"] = lambda folder: actors_against_the_solver(folder, args.subjects)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--subjects", type=int, default=4)
    args = parser.parse_args()
    for name in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
