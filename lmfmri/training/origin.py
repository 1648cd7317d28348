"""The published model on which a training of the family "hub" is based."""

from dataclasses import dataclass
from pathlib import Path

from lmfmri.corpus.tokenizer import TokenizerKind
from lmfmri.corpus.tokens import Published


@dataclass(frozen=True)
class Origin:
    """What a `config` or `start` was found to hold.

    Attributes
    ----------
    key : of its files' copy in the store. It follows their content, and not their place.
    folder, files : where they lie on this machine, and their names.
    n_special : the special tokens that take up room in each sequence.
    n_parameters : at the size at which it is trained.
    published : the tokenizer that it came with, if it is trained further.
    own_tokenizer : whether this sweep or an earlier one trained its tokenizer.
    """

    key: str
    folder: Path
    files: tuple[str, ...]
    model_type: str
    tokenizer: TokenizerKind
    n_special: int = 0
    n_parameters: int = 0
    published: Published | None = None
    own_tokenizer: bool = True
