"""How long a training would take, from a few steps on made-up tokens."""

import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from lmfmri.compute import resolve_device
from lmfmri.corpus.tokenizer import BERT_TOKENS, END_OF_TEXT, word_tokenizer
from lmfmri.corpus.tokens import TokenStream
from lmfmri.training.neural import NeuralLearner

if TYPE_CHECKING:
    from lmfmri.training.settings import Training

_CPU_STEP_OPERATIONS = 5e10  # a larger step is timed on some of its rows


@cache
def seconds_per_token(settings: Training, device: str) -> float:
    """Return the time of a network's step over its tokens. Compiling is left out."""
    n_tokens = settings.batch_size * settings.tokens_per_sequence
    timed = settings
    if resolve_device(device).type == "cpu":
        per_row = settings.kind.operations(settings, settings.context / settings.epochs)
        n_rows = min(settings.slice_size, max(1, int(_CPU_STEP_OPERATIONS / per_row)))
        timed = settings.model_copy(update={"batch_size": n_rows, "accumulation": 1})
    words = [*BERT_TOKENS.values()] if settings.tokenizer == "wordpiece" else [END_OF_TEXT]
    words += map(str, range(len(words), settings.vocabulary))
    stream = TokenStream([np.random.default_rng(0).zipf(1.2, 12 * n_tokens) % len(words)])
    tokenizer = word_tokenizer({word: n for n, word in enumerate(words)})
    learner = NeuralLearner(timed, tokenizer, stream, stream, 10, device)
    steps = iter(range(10))

    def step() -> None:
        float(learner.advance(next(steps)))

    def update() -> None:
        learner.update()
        float(next(learner.recipe.parameters()).detach().flatten()[0])  # waits for a GPU

    step()
    whole, fixed = least_seconds(step), least_seconds(update)
    fixed = min(fixed, 0.9 * whole)
    return (fixed + (whole - fixed) * settings.batch_size / timed.batch_size) / n_tokens


def least_seconds(work: Callable[[], object]) -> float:
    """Time the work up to three times, for about a second."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 1:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
