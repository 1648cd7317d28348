"""Every GPU figure, each with its check of accuracy: ridge, features and training.

It needs no network, Ray, MLflow, nilearn or PyMC. The data and the text are SIMULATED. himalaya
is the peer for ridge. `--device cpu --small` tries the script itself.
"""

import argparse
import json
import tempfile
from pathlib import Path

import features
import numpy as np
import ridge
import torch
import training
from harness import seconds

from lmfmri.compute import resolve_device
from lmfmri.encoding import nested_ridge
from lmfmri.encoding.operators import Operators
from lmfmri.encoding.solver import Solver
from lmfmri.training.neural import RECIPES
from lmfmri.training.settings import Training

H100_TFLOPS = 989  # dense bfloat16, SXM


def figure(name, value, unit):
    print(json.dumps({"name": name, "ours": float(f"{value:.4g}"), "unit": unit}), flush=True)


def zipf_text(n_words, rng):
    ranks = rng.zipf(1.2, n_words) % 40_000
    words = ["".join("bakedi"[int(digit)] for digit in np.base_repr(rank, 6)) for rank in ranks]
    return " ".join(word + "." * (n % 15 == 14) for n, word in enumerate(words))


def whole_study(case, device):
    """Timed in full, a subject at a time as in a sweep; the data start in the host's memory."""
    designs, responses = ridge.simulate(case.scans, case.features, case.timed // 2)
    nested_ridge([run[:, :9] for run in designs], [run[:, :9] for run in responses], device=device)

    def score():
        solver = Solver(Operators(designs), ridge.PAPER_ALPHAS, device=device)
        return [solver.score(responses).r for _ in range(51)]

    figure("ridge, 51 subjects", seconds(score)[0], "s")


def train_and_read(family, text, size, args, folder):
    settings = Training(family=family, precision="bfloat16", **size)
    tokenizer, ids = training.tokenise([text], settings)
    speed = training.neural(settings, tokenizer, ids, args.steps, args.device)
    # Six operations per weight and token; BERT's vocabulary layer sees the masked 15% only.
    head = settings.vocabulary * settings.width * (0.15 if family == "bert" else 1)
    body = (
        settings.layers
        * settings.width
        * (8 * settings.width if family == "lstm" else 12 * settings.width + 2 * settings.context)
    )
    figure(f"{family}, share of peak", 6 * (head + body) * speed / (args.peak_tflops * 1e10), "%")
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
