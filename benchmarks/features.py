"""Word features beside a plain transformers loop, and design matrices beside nilearn.

The loop reads the same windows, one at a time, and averages each word's sub-words in every layer.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import report, seconds

from lmfmri.data.stimulus.features import Features
from lmfmri.data.stimulus.story import make_story
from lmfmri.data.stimulus.timings import Timings
from lmfmri.data.study import Run
from lmfmri.models.interface import Context
from lmfmri.models.sources import load_model
from lmfmri.models.windows import plan_windows, pooling_matrix
from lmfmri.scoring.design import Design

WORDS_PER_SECOND = 2.7
N_MODELS, N_FEATURES, PEER_COLUMNS = 20, 3840, 200


def story_of(words):
    onsets = np.arange(len(words)) / WORDS_PER_SECOND
    return make_story(Timings(words, onsets, onsets + 0.3))


@torch.inference_mode()
def plain_loop(network, ours, story):
    encoded = ours.tokenizer(story.text, add_special_tokens=False, return_offsets_mapping=True)
    ids, offsets = encoded["input_ids"], np.array(encoded["offset_mapping"])
    first = [ours.tokenizer.bos_token_id if ours.causal else ours.tokenizer.cls_token_id]
    last = [] if ours.causal else [ours.tokenizer.sep_token_id]
    capacity = min(Context().tokens, network.config.max_position_embeddings) - len(first + last)
    ends, states = offsets[:, 0].searchsorted(story.sentence_ends), []
    for begin, keep, end in plan_windows(
        ends, capacity, causal=ours.causal, earlier_sentences=None
    ):
        inputs = torch.tensor([first + ids[begin:end] + last], device=network.device)
        layers = torch.cat(network(inputs, output_hidden_states=True).hidden_states, dim=2)
        states.append(layers[0, 1 + keep - begin : 1 + end - begin].cpu().numpy())
    return pooling_matrix(story, offsets) @ np.vstack(states)


def features(name, story, device="cpu"):
    model = load_model(str(name), device)
    network = transformers.AutoModel.from_pretrained(name).to(device).eval()
    sides = [
        lambda s: np.hstack(model.layers(s, Context())),
        lambda s: plain_loop(network, model, s),
    ]
    found, expected = (side(story) for side in sides)
    ours, peer = np.median([[seconds(side, story)[0] for side in sides] for _ in range(3)], axis=0)
    error = np.abs(found - expected).max() / np.abs(expected).max()
    assert error < 1e-4, f"lmfmri is off by {error}"
    report(f"features of {name}", ours, peer, "s", words=len(found), error=float(f"{error:.1g}"))


def design(story):
    """Per column, over a sweep in which each model builds its own matrix of responses."""
    from nilearn.glm.first_level import compute_regressor

    times, rng = story.timings.offsets, np.random.default_rng(0)
    run = Run(story, int(times[-1] / 2), 0.0)
    values = rng.standard_normal((len(times), N_FEATURES), np.float32)
    ours, found = seconds(
        lambda: [Design().matrices(run, run.tr, [Features(values)]) for _ in range(N_MODELS)]
    )
    scans, ones = 2.0 * np.arange(run.clock.n), np.ones_like(times)
    peer, expected = seconds(
        lambda: [
            compute_regressor((times, ones, column), "spm", scans, oversampling=10)[0]
            for column in values.T[:PEER_COLUMNS]
        ]
    )
    np.testing.assert_allclose(found[0][0][:, :PEER_COLUMNS], np.hstack(expected), atol=1e-5)
    report("design", 1e6 * ours / (N_MODELS * N_FEATURES), 1e6 * peer / PEER_COLUMNS, "µs a column")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="prose, of which the first words are the story")
    parser.add_argument("--words", type=int, default=1700, help="a run of the paper's study")
    models = ["openai-community/gpt2", "distilbert/distilbert-base-uncased"]
    parser.add_argument("--models", nargs="*", default=models)
    args = parser.parse_args()
    story = story_of(args.text.read_text().split()[: args.words])
    for name in args.models:
        features(name, story)
    design(story)


if __name__ == "__main__":
    main()
