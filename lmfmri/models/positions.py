"""What a word's place in its window adds to a transformer's states, so that it can be taken away.

A long story is read in windows, so a word's position rises and falls like a sawtooth in time. Left
in, that is a slow regressor which follows the window's length and not the model. Its effect is
measured on a fixed passage, `reference.txt`, which owes nothing to any story. The passage is read
several times, rotated, so that each of its tokens is seen at several positions:

    state = what the token contributes + what the position contributes
"""

from importlib.resources import files

import numpy as np
from scipy.ndimage import gaussian_filter1d

from lmfmri.arrays import Indices
from lmfmri.models.interface import Layer

# As shares of the window. Even steps could not tell tokens from a wave of that period.
_ROTATIONS = (0, 0.11, 0.38, 0.61)
_SMOOTHING_TOKENS = 3.0
_ROUNDS = 8


def reference_text(n_copies: int) -> str:
    """Return the passage. Further copies, for long windows, have its words in other orders."""
    words = files("lmfmri.models").joinpath("reference.txt").read_text("utf-8").split()
    rng = np.random.default_rng(0)
    for_long_windows = [word for _ in range(n_copies - 1) for word in rng.permutation(words)]
    return " ".join(words + for_long_windows)


def rotations(n_tokens: int) -> Indices:
    """Return (readings, positions): which of the passage's tokens stands at each position."""
    starts = np.rint(np.multiply(_ROTATIONS, n_tokens)).astype(np.int64)
    return (starts[:, None] + np.arange(n_tokens)) % n_tokens


def position_effect(states: Layer) -> Layer:
    """Return (positions, width) from one layer's (readings, positions, width) of `rotations`.

    Its mean is zero over the window's later half, where most of a story's words are read.
    """
    tokens = rotations(states.shape[1])
    places, readings = tokens.argsort(axis=1), np.arange(len(tokens))[:, None]
    effect = np.zeros_like(states[0])
    for _ in range(_ROUNDS):  # least squares, by fitting tokens and positions in turn
        by_token = (states - effect)[readings, places].mean(axis=0)
        rest = (states - by_token[tokens]).mean(axis=0)
        effect = gaussian_filter1d(rest, _SMOOTHING_TOKENS, axis=0, mode="nearest")
    return np.asarray(effect - effect[len(effect) // 2 :].mean(axis=0))
