"""From a model's name to its files and its key, without loading it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lmfmri.errors import InputError
from lmfmri.models.baselines import RandomEmbeddings, WordRate
from lmfmri.models.interface import Model
from lmfmri.models.vectors import VECTORS_FILE, WordVectors
from lmfmri.store import Store, make_key

UNTRAINED = "untrained:"
CHECKPOINT_FILE = "lmfmri.json"  # marks a folder as a checkpoint of a sweep

_BASELINES: dict[str, Callable[[], Model]] = {"random": RandomEmbeddings, "word-rate": WordRate}
_DESCRIPTION = ["*.json", "vocab*.txt", "merges.txt", "*.model", "*.codes"]
_WEIGHTS = ["model*.safetensors"]


@dataclass(frozen=True)
class Source:
    """All that is needed to load a model. `key` changes with its weights and tokenizer.

    It lies at `path`, as the `files` on the driver's disk, or in the store as `checkpoint`.
    """

    key: str
    family: str
    trained: bool
    path: Path | None = None
    untrained_seed: int | None = None
    files: tuple[Path, ...] = ()
    checkpoint: str | None = None

    @classmethod
    def of_checkpoint(cls, key: str, family: str, *, trained: bool) -> "Source":
        return cls(make_key("model", checkpoint=key), family, trained, checkpoint=key)

    def n_bytes(self, store: Store) -> int:
        if self.checkpoint:
            return store.size(self.checkpoint)
        return sum(file.stat().st_size for file in self.files)

    def load(self, device: str = "auto") -> Model:
        if self.path is None:
            return _BASELINES[self.family]()
        if self.family == "glove":
            return WordVectors(self.path if self.path.is_file() else self.path / VECTORS_FILE)
        if self.family == "ngram":
            from lmfmri.models.ngram import KneserNey

            return KneserNey.load(self.path)
        if self.family == "lstm":
            from lmfmri.models.lstm import Lstm

            return Lstm(self.path, device, self.untrained_seed)
        from lmfmri.models.transformer import Transformer

        return Transformer(self.path, device, self.untrained_seed)


def resolve_model(store: Store, name: str) -> Source:
    """Find a baseline, a file or folder, or a hub model, downloading it if need be."""
    return _find(name, store.fingerprint)


def load_model(name: str, device: str = "auto") -> Model:
    """Load a model whose results are not stored, and which so needs no hash."""
    return _find(name, lambda files: "").load(device)


def _find(name: str, fingerprint: Callable[[list[Path]], str]) -> Source:
    if name in _BASELINES:
        return Source(make_key("model", baseline=name), name, trained=False)
    original = name.removeprefix(UNTRAINED)
    if original in _BASELINES:
        raise InputError(f"{original} has no untrained twin, since it is not trained.")
    seed = 0 if original != name else None
    patterns = _DESCRIPTION + (_WEIGHTS if seed is None else [])
    path = Path(original).expanduser()
    path = path.resolve() if path.exists() else _download(original, patterns)

    family, trained = _describe(name, path)
    if family == "ngram" and seed is not None:
        raise InputError(f"{original} is an n-gram, which has no untrained twin.")
    if family == "glove":
        if seed is not None:
            raise InputError(f"{original} holds word vectors, whose untrained twin is `random`.")
        files = [path if path.is_file() else path / VECTORS_FILE]
    elif seed is None and not any(path.glob(_WEIGHTS[0])):
        raise InputError(
            f"Model {name} has no safetensors weights, and lmfmri loads no pickle. If you trust "
            "it, load it with transformers and give the folder that `save_pretrained` writes."
        )
    else:
        files = sorted({file for pattern in patterns for file in path.glob(pattern)})
    key = make_key("model", files=fingerprint(files), untrained_seed=seed)
    return Source(key, family, trained and seed is None, path, seed, tuple(files))


def _describe(name: str, path: Path) -> tuple[str, bool]:
    """Return a model's family, and whether its weights have been trained."""
    if path.is_file():
        if path.suffix.lower() not in (".txt", ".vec"):
            raise InputError(f"Model {name} is a file. Give a folder, or word vectors as .txt.")
        return "glove", True
    if (path / CHECKPOINT_FILE).is_file():
        checkpoint = json.loads((path / CHECKPOINT_FILE).read_bytes())
        return checkpoint["family"], checkpoint["step"] > 0
    try:
        config = json.loads((path / "config.json").read_bytes())
        family = config["model_type"]
    except (OSError, ValueError, KeyError):
        raise InputError(f"Model {name} has no config.json that gives a model_type.") from None
    if config.get("is_encoder_decoder"):
        raise InputError(f"Model {name} is an encoder-decoder; use a causal or a masked model.")
    if not any(any(path.glob(files)) for files in ("tokenizer.json", "vocab*", "*.model")):
        raise InputError(f"Model {name} has no tokenizer files.")
    return family, True


def _download(name: str, patterns: list[str]) -> Path:
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils.tqdm import disable_progress_bars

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
