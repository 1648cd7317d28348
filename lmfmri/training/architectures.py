"""A Hugging Face config: finding it, and changing it to the size at which it is to be trained."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import torch

from lmfmri.corpus.tokenizer import BERT_TOKENS, END_OF_TEXT
from lmfmri.corpus.tokens import Published
from lmfmri.errors import InputError, describe_failure
from lmfmri.models.checkpoint import read_description
from lmfmri.models.names import ModelId
from lmfmri.models.networks import (
    choose_loader,
    count_positions,
    is_masked,
    read_config,
    read_tokenizer,
    special_ids,
)
from lmfmri.models.sources import locate, resolve_model
from lmfmri.store import Store, make_key
from lmfmri.training.origin import Origin

if TYPE_CHECKING:
    from lmfmri.training.settings import Training

_CONFIG = "config.json"
# Sizes that keep their ratio to the width, under the names that architectures give them.
_WIDE = (
    "intermediate_size",
    "n_inner",
    "ffn_dim",
    "hidden_dim",
    "d_ff",
    "dff",
    "ffn_hidden_size",
    "moe_intermediate_size",
    "shared_expert_intermediate_size",
    "embedding_size",
    "word_embed_proj_dim",
)
_HEAD_WIDE = ("head_dim", "rotary_dim", "query_pre_attn_scalar")
_DROPOUTS = ("dropout", "dropout_prob", "dropout_rate", "pdrop")


def resolve(settings: Training, store: Store) -> Training:
    """Return the settings with their origin, and with its sizes where none were given."""
    origin = _find(settings, store)
    config, given = read_config(origin.folder), settings.model_fields_set
    try:
        sizes = {"layers": config.num_hidden_layers, "width": config.hidden_size}
        own = {key: size for key, size in sizes.items() if key not in given}
        if settings.start:
            own["vocabulary"] = config.vocab_size
        settings = settings.model_copy(update=own | {"origin": origin})
        ids = {token: n for n, token in enumerate(BERT_TOKENS.values())} | {END_OF_TEXT: 0}
        with torch.device("meta"):
            network = build(trained_config(settings, settings.vocabulary, ids))
    except Exception as error:  # any error of any architecture
        raise InputError(
            f"{settings.name}: {origin.model_type} cannot be built at this size "
            f"({describe_failure(error)})."
        ) from None
    if (positions := count_positions(network)) and positions < settings.context:
        if settings.context != settings.kind.defaults["context"]:
            raise InputError(f"{settings.name}: context is above its {positions} positions.")
        settings = settings.model_copy(update={"context": positions})
    n_parameters = sum(weight.numel() for weight in network.parameters())
    return settings.model_copy(update={"origin": replace(origin, n_parameters=n_parameters)})


def build(config: Any) -> Any:
    """Return the network, with random weights."""
    return choose_loader(config)[0].from_config(
        config, dtype=torch.float32, trust_remote_code=False
    )


def trained_config(settings: Training, n_ids: int, ids: Mapping[str, int]) -> Any:
    """Return the origin's config with the settings' dropout and, from scratch, their size too.

    `n_ids` and `ids` are the size and the special tokens of the tokenizer that was trained for it.
    """
    assert settings.origin
    config = read_config(settings.origin.folder)
    values = config.to_dict()
    changes: dict[str, Any] = {
        key: settings.dropout
        for key, value in values.items()
        if key.endswith(_DROPOUTS) and type(value) in (int, float)
    }
    changes |= {"layerdrop": 0.0} if "layerdrop" in values else {}
    if settings.start:
        return type(config).from_dict(values | changes)

    changes |= _sizes(config, settings.layers, settings.width, settings.heads)
    changes |= {"vocab_size": n_ids} | _token_ids(values, ids, masked=is_masked(config))

    def with_positions(n: int) -> Any:
        positions = {"max_position_embeddings": n} if _has_positions(config) else {}
        named = {config.attribute_map.get(k, k): v for k, v in (changes | positions).items()}
        return type(config).from_dict(values | named)

    with torch.device("meta"):  # some networks keep a few positions for themselves
        usable = count_positions(build(with_positions(settings.context))) or settings.context
    return with_positions(2 * settings.context - usable)


def _has_positions(config: Any) -> bool:
    return (getattr(config, "max_position_embeddings", None) or 0) > 0


def _sizes(config: Any, layers: int, width: int, heads: int) -> dict[str, Any]:
    values, depth = config.to_dict(), config.num_hidden_layers
    sizes: dict[str, Any] = {"num_hidden_layers": layers}
    for key, value in values.items():  # such as each layer's kind of attention
        if "layer" in key and isinstance(value, list) and len(value) == depth:
            sizes[key] = list(islice(cycle(value), layers))
    if width == config.hidden_size:
        return sizes
    ratios = dict.fromkeys(_WIDE, width / config.hidden_size)
    sizes["hidden_size"] = width
    if own_heads := getattr(config, "num_attention_heads", None):
        sizes["num_attention_heads"] = heads
        own_width = getattr(config, "head_dim", None) or config.hidden_size / own_heads
        ratios |= dict.fromkeys(_HEAD_WIDE, width / heads / own_width)
        if shared := values.get("num_key_value_heads"):
            wanted = heads * shared / own_heads
            sizes["num_key_value_heads"] = next(
                n for n in range(1, heads + 1) if n >= wanted and not heads % n
            )
    return sizes | {
        key: max(1, round(values[key] * ratio))
        for key, ratio in ratios.items()
        if isinstance(values.get(key), int)
    }


def _token_ids(
    values: Mapping[str, Any], ids: Mapping[str, int], *, masked: bool
) -> dict[str, Any]:
    """Return the config's special ids anew, since its own tokenizer is not used."""
    if masked:
        own = {name: ids[token] for name, token in BERT_TOKENS.items()}
        own |= {"bos": own["cls"], "eos": own["sep"]}
    else:
        own = dict.fromkeys(("bos", "eos"), ids[END_OF_TEXT])
    suffix = "_token_id"
    return {key: own.get(key.removesuffix(suffix)) for key in values if key.endswith(suffix)}


def _find(settings: Training, store: Store) -> Origin:
    name = str(settings.start or settings.config)
    if ModelId.parse(name).is_drawn:
        raise InputError(f"{settings.name}: {name} has no published weights or config.")
    source = resolve_model(store, name, "float32") if settings.start else None
    folder = source.path if source else locate(name, [_CONFIG])
    if folder is None or not (folder / _CONFIG).is_file():
        raise InputError(f"{settings.name}: {name} is no Hugging Face folder with a {_CONFIG}.")
    try:
        config = read_config(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"{settings.name}: {name}: {describe_failure(error)}") from None
    if choose_loader(config)[1] or config.get_text_config() is not config:
        raise InputError(f"{settings.name}: {config.model_type} is no causal or masked text model.")
    files, masked = source.files if source else (folder / _CONFIG,), is_masked(config)
    key = make_key("origin", files=source.key if source else store.fingerprint(files))
    origin = Origin(key, folder, tuple(file.name for file in files), config.model_type, "bpe")
    if source is None:
        return replace(origin, tokenizer="wordpiece", n_special=2) if masked else origin

    tokenizer = read_tokenizer(folder)
    before, after = special_ids(tokenizer, causal=not masked)
    if not before + after or (masked and tokenizer.mask_token_id is None):
        raise InputError(f"{settings.name}: the tokenizer of {name} has no start or mask token.")
    return replace(
        origin,
        tokenizer="published",
        n_special=len(before + after) if masked else 0,
        published=Published(key, (before + after)[-1]),
        own_tokenizer=bool(read_description(folder).get("own_tokenizer")),
    )
