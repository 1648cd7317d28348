"""How much a model's brain score follows its context window, and what centring positions costs.

Windows that differ by a few tokens lie differently on the story, which changes their phase.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from features import story_of
from harness import report, seconds

from lmfmri.actors.features import read_layers
from lmfmri.data.fmri.bold import read_bold
from lmfmri.data.fmri.cleaning import clean
from lmfmri.data.study import load_study
from lmfmri.encoding import nested_ridge
from lmfmri.models.sources import load_model
from lmfmri.sweep import Design

WINDOWS = [120, 128, 470, 512, 900, 1024]


def responses(study):
    """Return each run as (scans, all subjects' usable channels)."""
    runs = [
        np.hstack([clean(read_bold(files[n], study.channels)) for files in study.bold.values()])
        for n in range(len(study.runs))
    ]
    usable = np.all([run.any(axis=0) for run in runs], axis=0)
    return [run[:, usable] for run in runs]


def score(study, bold, model, design):
    layers = (read_layers(model, run, design.context) for run in study.runs)
    pairs = zip(study.runs, layers, strict=True)
    designs = [np.hstack(design.matrices(run, study.tr, each)) for run, each in pairs]
    x, y = ([runs[f.run][f.start : f.stop] for f in study.splits.folds] for runs in (designs, bold))
    return round(float(nested_ridge(x, y, widen=True).r.mean()), 4)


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
    study = load_study(args.study)
    bold = responses(study)
    for name in args.models:
        model = load_model(name)
        for positions in args.positions if args.windows else []:
            designs = {n: Design(context_tokens=n, positions=positions) for n in args.windows}
            scores = {n: score(study, bold, model, design) for n, design in designs.items()}
            found = {"scores": scores, "range": round(np.ptp(list(scores.values())), 4)}
            print(json.dumps({"name": name, "positions": positions, **found}), flush=True)
        if args.text:
            cost(name, story_of(args.text.read_text().split()[:15_000]))


if __name__ == "__main__":
    main()
