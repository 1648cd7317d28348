"""Keys: a kind of result, and a hash of all that can change it.

A key is made from literal names, as in the `key_fields` methods, and never from whatever fields a
class happens to have. A new field stays out of a key while it has the value that means the earlier
behaviour, or everything that users have stored would be computed again.
"""

import hashlib
import json
import re
from typing import Any

# Raise a kind's number when a change to the code changes its results. Keys of later stages hold
# the keys of earlier ones, so everything that depends on it is computed again too.
CODE_VERSIONS = {
    "analysis": 1,
    "checkpoint": 1,
    "contrast": 1,
    "corpus": 1,
    "design": 1,
    "documents": 1,
    "erp": 2,
    "export": 1,
    "files": 1,
    "gram": 1,
    "input": 1,
    "lags": 1,
    "loss": 1,
    "model": 1,
    "null": 1,
    "origin": 1,
    "pairs": 1,
    "presence": 1,
    "reliability": 1,
    "report": 3,
    "result": 1,
    "sample": 2,
    "screened": 1,
    "shared": 1,
    "shard": 1,
    "sketch": 1,
    "story": 1,
    "subject": 1,
    "summary": 2,
    "surprisal": 1,
    "timing": 1,
    "tokenizer": 1,
    "tokens": 1,
    "training": 1,
    "voxels": 1,
    "window": 1,
}
# The same, for a change that concerns only some models or files, so that the others' results stay.
GAIN_VERSION = 2  # of the shards that have one
LSTM_SURPRISAL_VERSION = 2
PUBLISHED_TRANSFORMER_VERSION = 2  # of its designs, losses and surprisal
PARQUET_FEATURES_VERSION = 2
TEXT_MATRIX_VERSION = 2  # of subjects
UNSPACED_SENTENCES_VERSION = 2  # of the surprisal of Chinese and Japanese


def make_key(kind: str, /, **content: Any) -> str:
    """Return "KIND/HASH" for JSON-compatible content."""
    text = json.dumps([CODE_VERSIONS[kind], content], sort_keys=True, allow_nan=False)
    return f"{kind}/{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def key_of_file(name: str) -> str | None:
    """Return the key to which a file of the store belongs, if any."""
    match = re.match(r"([a-z]+)/[0-9a-f]{32}(?=$|/|-[0-9a-f]{8}/)", name)
    return match[0] if match and match[1] in CODE_VERSIONS else None
