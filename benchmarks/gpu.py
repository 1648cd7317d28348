"""Every GPU figure, each with its check of accuracy: ridge, features and training.

It needs no network, Ray, MLflow, nilearn or PyMC. The data and the text are SIMULATED. himalaya
is the peer for ridge. `--device cpu --small` tries the script itself.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path

import features
import numpy as np
import ridge
import torch
import training
from harness import seconds

from lmfmri.compute import resolve_device
from lmfmri.corpus.tokens import TokenStream
from lmfmri.encoding import nested_ridge
from lmfmri.encoding.operators import Operators
from lmfmri.encoding.solver import Solver
from lmfmri.training.neural import RECIPES, NeuralLearner
from lmfmri.training.settings import Training

H100_TFLOPS = 989  # dense bfloat16, SXM


def figure(name, value, unit):
    print(json.dumps({"name": name, "ours": float(f"{value:.4g}"), "unit": unit}), flush=True)


def zipf_text(n_words, rng):
    ranks = rng.zipf(1.2, n_words) % 40_000
    words = ["".join("bakedi"[int(digit)] for digit in np.base_repr(rank, 6)) for rank in ranks]
    return " ".join(word + "." * (n % 15 == 14) for n, word in enumerate(words))


def whole_study(case, device):
    """Timed in full, three subjects at a time; the data start in the host's memory."""
    designs, responses = ridge.simulate(case.scans, case.features, case.timed // 2 * 3)
    nested_ridge([run[:, :9] for run in designs], [run[:, :9] for run in responses], device=device)

    def score():
        solver = Solver(Operators(designs), ridge.PAPER_ALPHAS, device=device)
        return [solver.score(responses).r for _ in range(51 // 3)]

    figure("ridge, 51 subjects", seconds(score)[0], "s")


def share_of_peak(settings, tokens_per_second, args):
    """Of the operations that the recipe really does, without Muon's own."""
    attention = 0 if settings.family == "lstm" else 2 * settings.context * settings.width
    per_token = (
        settings.kind.operations(settings, 1 / settings.epochs) + 6 * settings.layers * attention
    )
    return 100 * per_token * tokens_per_second / (args.peak_tflops * 1e12)


def fast_speed(settings, tokenizer, ids, args):
    """As in a long training: compiled on a GPU, and with no wait between steps."""
    streams = TokenStream([ids[:-4096]]), TokenStream([ids[-4096:]])
    learner = NeuralLearner(settings, tokenizer, *streams, 5000, args.device)

    def take(steps):
        return [float(loss) for loss in [learner.advance(step) for step in steps]]

    first = take(range(3))
    elapsed, losses = seconds(take, range(3, 3 + args.steps))
    assert math.isfinite(losses[-1])
    assert losses[-1] < first[0], "it does not learn"
    return args.steps * settings.batch_size * settings.context / elapsed


def train_and_read(family, text, size, args, folder):
    settings = Training(family=family, precision="bfloat16", **size)
    tokenizer, ids = training.tokenise([text], settings)
    speed = training.neural(settings, tokenizer, ids, args.steps, args.device)
    figure(f"{family}, share of peak", share_of_peak(settings, speed, args), "%")
    fast = Training(family=family, precision="bfloat16", recipe="fast", **size)
    speed = fast_speed(fast, tokenizer, ids, args)
    figure(f"{family}, fast recipe", speed, "tokens/s")
    figure(f"{family}, fast recipe, share of peak", share_of_peak(fast, speed, args), "%")
    if family != "lstm":
        RECIPES[family](settings, tokenizer).export(folder)
        features.features(folder, features.story_of(text.split()[:1700]), args.device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--peak-tflops", type=float, default=H100_TFLOPS)
    parser.add_argument("--peer-batch", type=int, default=20_000, help="voxels")
    args = parser.parse_args()
    gpu = resolve_device(args.device).type == "cuda"
    print(json.dumps({"device": torch.cuda.get_device_name() if gpu else "cpu"}))
    case = ridge.Case([40] * 4, 60, 51 * 500, 1000) if args.small else ridge.CASES["paper-3840"]
    whole_study(case, args.device)
    ridge.compare("ridge", case, args.device, "torch_cuda" if gpu else "numpy", args.peer_batch)
    text = zipf_text(20_000 if args.small else 1_000_000, np.random.default_rng(0))
    size = {"width": 32, "vocabulary": 500, "context": 16, "batch_size": 8} if args.small else {}
    for family in RECIPES:
        with tempfile.TemporaryDirectory() as folder:
            train_and_read(family, text, size, args, Path(folder))


if __name__ == "__main__":
    main()
