"""Word features beside a plain batched transformers loop, and design matrices beside nilearn.

The loop reads the same windows, padded, at its best batch size, and averages each word's sub-words
in every layer. Both sides are in float32, and leave the effect of position in.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import report, seconds
from torch.nn.utils.rnn import pad_sequence

from lmfmri.data.clock import Scans
from lmfmri.data.stimulus.features import Features
from lmfmri.data.stimulus.story import make_story
from lmfmri.data.stimulus.timings import Timings
from lmfmri.data.study import Run
from lmfmri.models.interface import Context
from lmfmri.models.sources import load_model
from lmfmri.models.windows import plan_windows, pooling_matrix
from lmfmri.scoring.design import Design

BATCH_SIZES = (1, 4, 16)
WORDS_PER_SECOND = 2.7
N_MODELS, N_FEATURES, PEER_COLUMNS = 20, 3840, 200


def story_of(words):
    onsets = np.arange(len(words)) / WORDS_PER_SECOND
    return make_story(Timings(words, onsets, onsets + 0.3))


@torch.inference_mode()
def plain_loop(network, ours, story, batch_size):
    encoded = ours.tokenizer(story.text, add_special_tokens=False, return_offsets_mapping=True)
    ids, offsets = encoded["input_ids"], np.array(encoded["offset_mapping"])
    first = [ours.tokenizer.bos_token_id if ours.causal else ours.tokenizer.cls_token_id]
    last = [] if ours.causal else [ours.tokenizer.sep_token_id]
    capacity = min(Context().tokens, network.config.max_position_embeddings) - len(first + last)
    ends, states = offsets[:, 0].searchsorted(story.sentence_ends), []
    windows = plan_windows(ends, capacity, causal=ours.causal, earlier_sentences=None)
    for start in range(0, len(windows), batch_size):
        batch = windows[start : start + batch_size]
        rows = [torch.tensor(first + ids[begin:end] + last) for begin, _, end in batch]
        inputs, mask = (
            pad_sequence(each, batch_first=True).to(network.device)
            for each in (rows, list(map(torch.ones_like, rows)))
        )
        found = network(inputs, attention_mask=mask, output_hidden_states=True).hidden_states
        for row, (begin, keep, end) in enumerate(batch):
            own = [layer[row, 1 + keep - begin : 1 + end - begin] for layer in found]
            states.append(torch.cat(own, dim=1).cpu().numpy())
    return pooling_matrix(story, offsets) @ np.vstack(states)


def features(name, story, device="cpu"):
    model = load_model(str(name), device)
    network = transformers.AutoModel.from_pretrained(name).to(device).eval()
    ours = lambda: np.hstack(model.layers(story, Context(positions="raw")))  # noqa: E731
    found, loop = ours(), partial(plain_loop, network, model, story)
    tried = {size: seconds(loop, size) for size in BATCH_SIZES}
    size = min(tried, key=lambda size: tried[size][0])
    expected = tried[size][1]
    ours, peer = np.min([[seconds(ours)[0], seconds(loop, size)[0]] for _ in range(2)], axis=0)
    error = np.abs(found - expected).max() / np.abs(expected).max()
    assert error < 1e-4, f"lmfmri is off by {error}"
    report(
        f"features of {name}",
        ours,
        peer,
        "s",
        words=len(found),
        batch=size,
        error=float(f"{error:.1g}"),
    )


def design(story):
    """Per column, over a sweep in which each model builds its own matrix of responses."""
    from nilearn.glm.first_level import compute_regressor

    times, rng = story.timings.offsets, np.random.default_rng(0)
    run = Run(story, Scans(int(times[-1] / 2), 2.0, 0.0))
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
