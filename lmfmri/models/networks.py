"""Loading a Hugging Face network, and finding out on a short probe how it really behaves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.models.auto import modeling_auto

from lmfmri.compute import exact_float32
from lmfmri.errors import InputError
from lmfmri.models.checkpoint import read_description
from lmfmri.models.shortcuts import FastProducts

_PROBE_TOKENS = 12
_END_OF_TEXT = "<|endoftext|>"


@dataclass(frozen=True)
class Behaviour:
    """What a probe found.

    Attributes
    ----------
    causal : no state depends on a later token.
    batches : neither padding nor another row of a batch changes a state.
    lacks_embedding : its first hidden state is already a layer's output.
    """

    causal: bool
    batches: bool
    lacks_embedding: bool


def is_masked(config: Any) -> bool:
    listed = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return listed and not getattr(config, "is_decoder", False)


def read_config(folder: Path) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config.use_cache = False
    if getattr(config, "activation_function", None) == "gelu_new":
        config.activation_function = "gelu_pytorch_tanh"  # the same function, in one kernel
    return config


def read_tokenizer(folder: Path) -> Any:
    transformers.logging.set_verbosity_error()
    # For some architectures, such as Qwen2, `AutoTokenizer` would replace a sweep's own rules.
    is_own = read_description(folder).get("own_tokenizer")
    loader: Any = transformers.PreTrainedTokenizerFast if is_own else transformers.AutoTokenizer
    tokenizer = loader.from_pretrained(folder, trust_remote_code=False)
    if not tokenizer.is_fast:
        raise InputError(f"The tokenizer in {folder} gives no character offsets.")
    return tokenizer


def count_positions(network: Any) -> int | None:
    """Return the most tokens that a network takes, if it has a limit. Tokenizers overstate it."""
    config = network.config.get_text_config()
    if (positions := getattr(config, "max_position_embeddings", None) or 0) <= 0:
        return None
    table = getattr(network.base_model, "embeddings", None)
    reserved = getattr(getattr(table, "position_embeddings", None), "padding_idx", None)
    # RoBERTa and its kin count positions from past the padding id.
    return int(positions if reserved is None else positions - reserved - 1)


def special_ids(tokenizer: Any, *, causal: bool) -> tuple[list[int], list[int]]:
    """Return the ids that go before and after a window's text.

    A causal model gets the id that began a document in its training, if there is one. A chat model
    may call the marker of a turn its `bos_token`. So unless the tokenizer adds that itself, the
    usual separator of documents is preferred.
    """
    sample = tokenizer("a", return_special_tokens_mask=True)
    if not causal:
        text = np.flatnonzero(np.array(sample["special_tokens_mask"]) == 0)
        return sample["input_ids"][: text[0]], sample["input_ids"][text[-1] + 1 :]
    if sample["input_ids"][:1] == [tokenizer.bos_token_id]:
        return [tokenizer.bos_token_id], []
    separator = tokenizer.get_added_vocab().get(_END_OF_TEXT)
    ids = [separator, tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.cls_token_id]
    return [each for each in ids if each is not None][:1], []


def load_network(
    folder: Path, untrained_seed: int | None, precision: str, config: Any = None
) -> tuple[Any, bool]:
    """Return the network, and whether it has the weights to predict tokens.

    Of an encoder-decoder model, this is the encoder. `config` is by default the folder's.
    """
    config = config or read_config(folder)
    loader, encoder_only = choose_loader(config)
    options = {"dtype": getattr(torch, precision), "trust_remote_code": False}
    missing: list[str] = []
    if untrained_seed is not None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(untrained_seed)
            network = loader.from_config(config, **options)
    else:
        network, report = loader.from_pretrained(
            folder, config=config, use_safetensors=True, output_loading_info=True, **options
        )
        missing = sorted(report["missing_keys"])
    body = network.get_encoder() if encoder_only else network.base_model
    needed = {id(tensor) for tensor in body.state_dict(keep_vars=True).values()}
    tensors = network.state_dict(keep_vars=True)
    if lacking := [name for name in missing if id(tensors.get(name)) in needed]:
        raise InputError(f"The weights in {folder} lack {lacking[0]} and {len(lacking) - 1} more.")
    return (body, False) if encoder_only else (network, not missing)


def choose_loader(config: Any) -> tuple[Any, bool]:
    """Return the class that loads it, and whether only its encoder is used."""
    kind = config.model_type
    pairs = kind in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    causal = kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if pairs and (config.is_encoder_decoder or not causal):
        return transformers.AutoModelForSeq2SeqLM, True
    if config.is_encoder_decoder or not (causal or is_masked(config)):
        raise InputError(f"{kind} is no causal, masked or text-to-text language model.")
    if is_masked(config):
        return transformers.AutoModelForMaskedLM, False
    return transformers.AutoModelForCausalLM, False


@torch.inference_mode()
@exact_float32()
def probe(network: Any, n_ids: int, pad_id: int, positions: int | None) -> Behaviour:
    """Try the network, since no list says this rightly of all. Refuse one that cannot be read."""
    kind = network.config.model_type
    half = min(_PROBE_TOKENS, positions or _PROBE_TOKENS) // 3  # a padded row is half as long again
    ids = (n_ids // 2 + torch.arange(2 * half, device=network.device)[None]) % n_ids
    # Rounding differs between shapes of input, and more so in bfloat16.
    tolerance = 1e-4 if network.dtype == torch.float32 else 0.05

    def states(inputs: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        mask = torch.ones_like(inputs) if mask is None else mask
        found = network.base_model(input_ids=inputs, attention_mask=mask, output_hidden_states=True)
        if not found.hidden_states or any(
            s.shape[:-1] != inputs.shape for s in found.hidden_states
        ):
            raise InputError(f"{kind} does not give one state for each token in every layer.")
        return [state.float() for state in found.hidden_states]

    def same(a: list[Tensor], b: list[Tensor], at: Any, within: float) -> bool:
        pairs = zip(a, b, strict=True)
        return all((x[at] - y[at]).abs().max() <= within * x[at].abs().max() for x, y in pairs)

    try:
        alone = states(ids)
        other_end, other_start = (
            states(torch.cat(parts, dim=1))
            for parts in ([ids[:, :half], ids[:, :half]], [ids[:, half:], ids[:, half:]])
        )
        longer = torch.cat([ids.flip(1), ids[:, :half]], dim=1)
        padded = torch.cat([ids, torch.full_like(ids[:, :half], pad_id)], dim=1)
        mask = torch.ones_like(longer).repeat(2, 1)
        mask[0, 2 * half :] = 0
        with FastProducts():
            batched = states(torch.cat([padded, longer]), mask)
    except InputError:
        raise
    except Exception as error:  # any error of any architecture
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(f"{kind} cannot read plain text ({cause}).") from None
    causal = not is_masked(network.config) and same(alone, other_end, (0, slice(half)), 1e-4)
    return Behaviour(
        causal=causal,
        batches=same(alone, batched, (0, slice(2 * half)), tolerance),
        lacks_embedding=causal
        and not same(alone[:1], other_start[:1], (0, slice(half, None)), 1e-4),
    )
