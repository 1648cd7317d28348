"""From a model's name to its files and its key, without loading it."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lmfmri.data.stimulus.features import find_features, times_file
from lmfmri.errors import InputError
from lmfmri.models.baselines import RANDOM_WIDTH, RandomEmbeddings, WordRate
from lmfmri.models.checkpoint import read_description
from lmfmri.models.functions import FUNCTION, FromFunction, FromModule, InMemory
from lmfmri.models.interface import Model
from lmfmri.models.names import ModelId
from lmfmri.models.vectors import VECTORS_FILE, WordVectors
from lmfmri.store import Store, make_key
from lmfmri.store.keys import PARQUET_FEATURES_VERSION, PUBLISHED_TRANSFORMER_VERSION

type Precision = Literal["auto", "float32", "bfloat16"]

_LONGEST_WAIT_SECONDS = 24 * 3600
FEATURES = "features"  # the family of the user's own files, which read no text

_BASELINES = {"random": RANDOM_WIDTH, "word-rate": 1}
_DESCRIPTION = ["*.json", "vocab*.txt", "merges.txt", "*.model", "*.codes"]
_WEIGHTS = ["model*.safetensors"]
_MAX_FLOAT32_PARAMETERS = 3e9


@dataclass(frozen=True)
class Source:
    """All that is needed to load a model.

    Attributes
    ----------
    key : changes with its weights and tokenizer.
    path, files : where it lies on the driver's disk; or `checkpoint`, its key in the store; or
        `in_memory`, the user's own object.
    weights : the hash of a published model's weights alone.
    n_features : over all layers, or 1 where that cannot be known without loading.
    """

    key: str
    family: str
    trained: bool
    path: Path | None = None
    untrained_seed: int | None = None
    files: tuple[Path, ...] = ()
    checkpoint: str | None = None
    precision: str = "float32"
    weights: str | None = None
    n_features: int = 1
    in_memory: InMemory | None = None

    @classmethod
    def of_checkpoint(cls, key: str, family: str, *, trained: bool) -> Source:
        return cls(make_key("model", checkpoint=key), family, trained, checkpoint=key)

    def with_random_weights(self, seed: int) -> Source:
        """Return a checkpoint's architecture and tokenizer, with its weights drawn anew."""
        key = make_key("model", checkpoint=self.checkpoint, seed=seed)
        return replace(self, key=key, trained=False, untrained_seed=seed)

    @property
    def reads_text(self) -> bool:
        return self.family != FEATURES

    @property
    def has_tokenizer(self) -> bool:
        """Whether it cuts text into tokens, so that it has a vocabulary and reads a context."""
        return bool(self.path or self.checkpoint) or isinstance(self.in_memory, FromModule)

    @property
    def is_published_transformer(self) -> bool:
        """Whether it is a Hugging Face model that no sweep of this store describes."""
        return self.has_tokenizer and not self.checkpoint and is_transformer(self.family)

    def key_fields(self) -> dict[str, Any]:
        """What stands for this model in the keys of its designs, losses and surprisal."""
        if self.is_published_transformer:
            return {"model": self.key, "version": PUBLISHED_TRANSFORMER_VERSION}
        if not self.reads_text and self.files[0].suffix.lower() == ".parquet":
            return {"model": self.key, "version": PARQUET_FEATURES_VERSION}
        return {"model": self.key}

    def n_bytes(self, store: Store) -> int:
        if self.checkpoint:
            return store.size(self.checkpoint)
        return sum(file.stat().st_size for file in self.files)

    def load(self, device: str = "auto") -> Model:
        if not self.reads_text:
            raise InputError("Features from files are no language model, and read no new text.")
        return LOADERS.get(self.family, _load_transformer)(self, device)

    def open(self, device: str = "auto") -> AbstractContextManager[Model]:
        """Load it for a `with` block, after which a user's own object is as it was."""
        return self.in_memory.open() if self.in_memory else nullcontext(self.load(device))


def _load_vectors(source: Any, device: str) -> Model:
    return WordVectors(source.path if source.path.is_file() else source.path / VECTORS_FILE)


def _load_ngram(source: Any, device: str) -> Model:
    from lmfmri.models.ngram import KneserNey

    return KneserNey.load(source.path)


def _load_lstm(source: Any, device: str) -> Model:
    from lmfmri.models.lstm import Lstm

    return Lstm(source.path, device, source.untrained_seed)


def _load_transformer(source: Any, device: str) -> Model:
    from lmfmri.models.transformer import Transformer

    return Transformer.load(source.path, device, source.untrained_seed, source.precision)


# What loads each family. Any other is a Hugging Face folder.
LOADERS: dict[str, Callable[[Source, str], Model]] = {
    "random": lambda source, device: RandomEmbeddings(source.untrained_seed or 0),
    "word-rate": lambda source, device: WordRate(),
    "glove": _load_vectors,
    "ngram": _load_ngram,
    "lstm": _load_lstm,
}


def is_transformer(family: str) -> bool:
    return family not in (*LOADERS, FEATURES, FUNCTION)


def source_in_memory(model: InMemory) -> Source:
    key = make_key("model", **(fields := model.key_fields()))
    if isinstance(model, FromFunction):
        return Source(key, FUNCTION, trained=True, in_memory=model)
    family, precision = model.network.config.model_type, str(model.network.dtype).split(".")[-1]
    return Source(
        key, family, True, precision=precision, weights=fields["weights"], in_memory=model
    )


def resolve_model(
    store: Store, name: str, precision: Precision = "auto", stories: Sequence[str] = ()
) -> Source:
    """Find a baseline, a file or folder, or a hub model, downloading it if need be.

    `stories` are the names of a study's runs, for features that are found by them.
    """
    return _find(name, store.fingerprint, precision, stories)


def load_model(name: str, device: str = "auto", precision: Precision = "auto") -> Model:
    """Load a model whose results are not stored, and which so needs no hash."""
    return _find(name, lambda files: "", precision).load(device)


def _find(
    name: str,
    fingerprint: Callable[[list[Path]], str],
    precision: Precision,
    stories: Sequence[str] = (),
) -> Source:
    model = ModelId.parse(name)
    original, seed = model.base, (model.seed or 0) if model.is_drawn else None
    if model.untrained and (original in _BASELINES or original.startswith(f"{FEATURES}:")):
        raise InputError(f"{original} has no untrained twin, since it is not trained here.")
    if original in _BASELINES:
        key = make_key("model", baseline=original, seed=seed)
        return Source(
            key, original, trained=False, untrained_seed=seed, n_features=_BASELINES[original]
        )
    if name.startswith(f"{FEATURES}:"):
        runs = find_features(name.partition(":")[2], stories)
        times = [times_file(file) for file in runs if times_file(file).exists()]
        key = make_key("model", features=fingerprint(runs + times), timed=len(times))
        return Source(key, FEATURES, trained=True, files=(*runs, *times))
    path = locate(original, _DESCRIPTION + (_WEIGHTS if seed is None else []))

    family, trained = _describe(name, path)
    if family == "ngram" and seed is not None:
        raise InputError(f"{original} is an n-gram, which has no untrained twin.")
    if family == "glove":
        if seed is not None:
            raise InputError(f"{original} holds word vectors, whose untrained twin is `random`.")
        weights, others = [path if path.is_file() else path / VECTORS_FILE], []
    else:
        weights = sorted(path.glob(_WEIGHTS[0])) if seed is None else []
        others = sorted({file for pattern in _DESCRIPTION for file in path.glob(pattern)})
    if seed is None and not weights:
        raise InputError(
            f"Model {name} has no safetensors weights, and lmfmri loads no pickle. If you trust "
            "it, load it with transformers and give the folder that `save_pretrained` writes."
        )
    width, depth = transformer_size(path)
    # The size decides, never the hardware, so that results do not depend on that.
    if precision == "auto" or not (path / "config.json").is_file():
        n_parameters = 12 * depth * width**2 + depth * _count_in_experts(path, width)
        precision = "bfloat16" if n_parameters > _MAX_FLOAT32_PARAMETERS else "float32"
    digest = fingerprint(weights) if weights else None
    key = make_key("model", files=[fingerprint(others), digest], seed=seed, precision=precision)
    return Source(
        key,
        family,
        trained and seed is None,
        path,
        seed,
        files=(*others, *weights),
        precision=precision,
        weights=digest,
        n_features=max(1, (depth + 1) * width),
    )


def locate(name: str, patterns: list[str]) -> Path:
    """Return a model's file or folder. A local folder's revisions are its subfolders."""
    folder, _, revision = name.rpartition("@")
    for path in (Path(name).expanduser(), Path(folder or name, revision).expanduser()):
        if path.exists():
            return path.resolve()
    if folder and Path(folder).expanduser().is_dir():
        raise InputError(f"The folder {folder} has no subfolder for the revision {revision}.")
    return _download(name, patterns)


def transformer_size(path: Path) -> tuple[int, int]:
    """Return a transformer's width and depth, or zeros."""
    return (
        _configured(path, "hidden_size", "n_embd", "d_model", "dim", "emb_dim"),
        _configured(
            path, "encoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers"
        ),
    )


def _count_in_experts(path: Path, width: int) -> int:
    """Count the weights of one layer's experts, in a mixture of experts."""
    n_experts = _configured(path, "num_local_experts", "num_experts", "n_routed_experts")
    inner = _configured(path, "moe_intermediate_size", "intermediate_size", "d_ff")
    return 3 * n_experts * width * inner if n_experts > 1 else 0


def _configured(path: Path, *names: str) -> int:
    """Return the first of these numbers that a folder's config has, or zero."""
    if not (path / "config.json").is_file():
        return 0
    config = json.loads((path / "config.json").read_bytes())
    config = config.get("text_config") or config
    return next((config[name] for name in names if isinstance(config.get(name), int)), 0)


def _describe(name: str, path: Path) -> tuple[str, bool]:
    """Return a model's family, and whether its weights have been trained."""
    if path.is_file():
        if path.suffix.lower() not in (".txt", ".vec"):
            raise InputError(f"Model {name} is a file. Give a folder, or word vectors as .txt.")
        return "glove", True
    if checkpoint := read_description(path):
        return checkpoint["family"], checkpoint["step"] > 0 or bool(checkpoint.get("continued"))
    try:
        config = json.loads((path / "config.json").read_bytes())
        family = config["model_type"]
    except OSError, ValueError, KeyError:
        raise InputError(f"Model {name} has no config.json that gives a model_type.") from None
    if not any(any(path.glob(files)) for files in ("tokenizer.json", "vocab*", "*.model")):
        raise InputError(f"Model {name} has no tokenizer files.")
    return family, True


def _download(name: str, patterns: list[str]) -> Path:
    import huggingface_hub
    from huggingface_hub import constants
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    # Hub mirrors advise a timeout of decades, which overflows the socket's.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT_SECONDS)
    repository, _, revision = name.partition("@")
    options: dict[str, Any] = {
        "revision": revision or None,
        "allow_patterns": patterns,
        "ignore_patterns": "*/*",
    }
    try:
        with disable_progress_bars():
            return Path(huggingface_hub.snapshot_download(repository, **options))
    except (HFValidationError, OSError) as error:
        raise InputError(
            f"Model {name} is not a folder, `random` or `word-rate`, and could not be fetched "
            f"from the Hugging Face hub: {str(error).strip().splitlines()[0]}"
        ) from None
