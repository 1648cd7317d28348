"""Small seeded inputs, and ways to run the product on them."""

import subprocess
import sys
from itertools import islice

import numpy as np
import yaml

from lmfmri.corpus.parts import prepare_part
from lmfmri.corpus.splits import split_corpus
from lmfmri.corpus.tokens import prepare_shard, prepare_tokenizer
from lmfmri.data.simulate import Language
from lmfmri.data.stimulus.story import make_story
from lmfmri.data.stimulus.timings import Timings
from lmfmri.encoding import hrf_matrix

COMMAND = [sys.executable, "-m", "lmfmri"]


def lmfmri(*arguments, prefix=(), **options):
    command = [*prefix, *COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)


def sentences(n, seed=0):
    return [tokens for _, tokens in islice(Language(seed).sentences(), n)]


def timings_of(labels):
    onsets = 0.4 * np.arange(len(labels))
    return Timings(list(labels), onsets, onsets + 0.4)


def story_of(labels):
    return make_story(timings_of(labels))


def write_words(path, labels, onsets, offsets):
    rows = "".join(
        f"{w},{a:.3f},{b:.3f}\n" for w, a, b in zip(labels, onsets, offsets, strict=True)
    )
    path.write_text(f"word,onset,offset\n{rows}", encoding="utf-8")


def write_story(path, n_scans, seed):
    """Write a story's words, and return the response to their rate, of unit variance."""
    rng = np.random.default_rng(seed)
    words = [w for tokens in sentences(n_scans, seed=seed) for w in tokens if w.isalpha()]
    onsets = np.sort(rng.uniform(0, 2 * n_scans - 2, len(words := words[: 2 * n_scans])))
    write_words(path, words, onsets, onsets + 0.2)
    rate = hrf_matrix(onsets + 0.2, 2.0 * np.arange(n_scans)).sum(axis=1)
    return rate / rate.std()


def write_study(folder, n_subjects=3, n_runs=3, n_scans=40, n_channels=5, **keys):
    """Write a study whose first channel follows word rate, and return its study.yaml."""
    folder.mkdir(parents=True, exist_ok=True)
    for run in range(1, n_runs + 1):
        rng = np.random.default_rng(run)
        words = [w for tokens in sentences(n_scans, seed=run) for w in tokens if w.isalpha()]
        words = words[: 2 * n_scans]
        onsets = np.sort(rng.uniform(0, 2 * n_scans - 2, len(words)))
        write_words(folder / f"run{run}.csv", words, onsets, onsets + 0.2)
        rate = hrf_matrix(onsets + 0.2, 2.0 * np.arange(n_scans)).sum(axis=1)
        for subject in range(1, n_subjects + 1):
            bold = 100 + rng.standard_normal((n_scans, n_channels))
            bold[:, 0] += 3 * rate / rate.std()
            np.save(folder / f"s{subject}_run{run}.npy", bold)
    runs = [{"words": f"run{run}.csv"} for run in range(1, n_runs + 1)]
    content = {"tr": 2.0, "bold": "s{subject}_run{run}.npy", "runs": runs, "simulated": True}
    (folder / "study.yaml").write_text(yaml.safe_dump(content | keys))
    return folder / "study.yaml"


def edit_study(path, **keys):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | keys))


def make_tiny_model(folder, kind, positions=16, masked=False, **config):
    """Save a random two-layer model whose tokenizer splits most words and claims no limit."""
    import torch
    import transformers

    from lmfmri.corpus.tokenizer import BERT_TOKENS, END_OF_TEXT, train_tokenizer

    text = [" ".join(tokens) for tokens in sentences(300)] + ["hasn't, symbolize!"]
    if masked or kind in ("bert", "roberta", "albert"):
        tokenizer = train_tokenizer("wordpiece", 120, lambda: text)
        special = {f"{name}_token": token for name, token in BERT_TOKENS.items()}
        loader = transformers.AutoModelForMaskedLM
    else:
        tokenizer = train_tokenizer("bpe", 320, lambda: text)
        special = {"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT}
        loader = transformers.AutoModelForCausalLM
    if kind == "t5":
        loader = transformers.AutoModelForSeq2SeqLM
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, padding_side="left", **special
    ).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "max_position_embeddings": positions}
    sizes |= {"vocab_size": tokenizer.get_vocab_size(), "initializer_range": 0.2}
    torch.manual_seed(1)
    model = loader.from_config(transformers.AutoConfig.for_model(kind, **sizes | config))
    model.save_pretrained(folder)
    return folder


def prepare_tokens_here(store, tokens, stimuli=()):
    """Run the corpus stages in this process."""
    for part in tokens.corpus.parts:
        prepare_part(store, part, stimuli)
    split_corpus(store, tokens.corpus)
    prepare_tokenizer(store, tokens)
    for key, rows in tokens.shards(store).items():
        prepare_shard(store, tokens, key, rows)
