"""How much a model's brain score follows its context window, and what centring positions costs.

Windows that differ by a few tokens lie differently on the story, which changes their phase.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from calibration import Bench
from features import story_of
from harness import report, seconds

from lmfmri.actors.features import read_layers
from lmfmri.models.sources import load_model
from lmfmri.sweep import Design

WINDOWS = [120, 128, 470, 512, 900, 1024]


def score(bench, model, design):
    study = bench.study
    layers = (read_layers(model, run, design.context) for run in study.runs)
    pairs = zip(study.runs, layers, strict=True)
    designs = bench.folds([np.hstack(design.matrices(run, run.tr, each)) for run, each in pairs])
    return round(float(bench.measure(designs, bench.responses)["score"].mean()), 4)


def cost(name, story):
    """Each side has a model that has read nothing yet."""
    centred = Design().context
    ours, peer = (
        min(seconds(load_model(name).layers, story, context)[0] for _ in range(2))
        for context in (centred, replace(centred, positions="raw"))
    )
    report(f"centred against raw features of {name}", ours, peer, "s", words=len(story.spans))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--models", nargs="+", default=["distilbert/distilgpt2"])
    parser.add_argument("--windows", nargs="*", type=int, default=WINDOWS)
    parser.add_argument("--positions", nargs="+", default=["centred", "raw"])
    parser.add_argument("--text", type=Path, help="prose; its first 15,000 words are timed")
    args = parser.parse_args()
    bench = Bench(args.study)
    for name in args.models:
        model = load_model(name)
        for positions in args.positions if args.windows else []:
            designs = {n: Design(context_tokens=n, positions=positions) for n in args.windows}
            scores = {n: score(bench, model, design) for n, design in designs.items()}
            found = {"scores": scores, "range": round(np.ptp(list(scores.values())), 4)}
            print(json.dumps({"name": name, "positions": positions, **found}), flush=True)
        if args.text:
            cost(name, story_of(args.text.read_text().split()[:15_000]))


if __name__ == "__main__":
    main()
