"""GloVe's co-occurrence counts, taken a few centre words at a time.

Words are dealt into groups by id. One pass over the tokens fills a dense table for one group of
centre words, so nothing is sorted or merged. In a very large vocabulary the table has columns for
the commoner words only, and a dictionary takes the rest. The pairs are written in blocks, (centre
group, context group), which is what lets the fit run in parallel and still repeat exactly.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np

from lmfmri.arrays import AnyArray, Indices
from lmfmri.corpus.tokens import TokenStream

PAIR = np.dtype([("word", "i4"), ("context", "i4"), ("count", "f4")])

_MIN_GROUPS, _MAX_GROUPS = 32, 256  # each costs a pass, and there is a block for each two
_TABLE_BYTES = 128 * 2**20  # for each thread


def count_pairs(
    folder: Path, stream: TokenStream, n_words: int, window: int, separator: int, threads: int
) -> None:
    """Write the sum of 1 / distance over each pair of words within a document and a window."""
    n_groups = min(_MAX_GROUPS, max(_MIN_GROUPS, math.ceil(8 * n_words**2 / _TABLE_BYTES)))
    ids = np.arange(n_words)
    n_columns = min(n_words, math.ceil(_TABLE_BYTES * n_groups / (8 * n_words)))

    def count_group(group: int) -> Indices:
        table = np.zeros((len(ids[group::n_groups]), n_columns))
        rare = numba.typed.Dict.empty(numba.int64, numba.float64)  # by row * n_words + context
        row_of = np.where((ids % n_groups == group) & (ids != separator), ids // n_groups, -1)
        for shard in stream.shards:  # a shard holds whole documents
            _count(np.asarray(shard), row_of.astype(np.int32), window, separator, table, rare)
        pairs, sizes = _in_blocks(_listed(table, rare, n_words), group, n_groups)
        np.save(folder / f"{group}.npy", pairs)
        return np.asarray(sizes)

    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(threads) as pool:
        np.save(folder / "sizes.npy", list(pool.map(count_group, range(n_groups))))


def map_blocks(folder: Path) -> list[list[AnyArray]]:
    """Return the memory-mapped pairs, indexed by centre group and then context group."""
    return [
        np.split(np.asarray(np.load(folder / f"{group}.npy", mmap_mode="r")), sizes.cumsum()[:-1])
        for group, sizes in enumerate(np.load(folder / "sizes.npy"))
    ]


@numba.njit(nogil=True, cache=True)
def _count(
    tokens: AnyArray, row_of: AnyArray, window: int, separator: int, table: AnyArray, rare: Any
) -> None:
    for at in range(len(tokens)):
        row = row_of[tokens[at]]
        if row < 0:
            continue
        for direction in (-1, 1):
            for distance in range(1, window + 1):
                other = at + direction * distance
                if other < 0 or other >= len(tokens) or tokens[other] == separator:
                    break
                if tokens[other] < table.shape[1]:
                    table[row, tokens[other]] += 1 / distance
                else:
                    key = np.int64(row) * len(row_of) + tokens[other]
                    rare[key] = rare.get(key, 0.0) + 1 / distance


@numba.njit(nogil=True, cache=True)
def _listed(table: AnyArray, rare: Any, n_words: int) -> AnyArray:
    """List the pairs that occur, with their rows for words."""
    rows, contexts = table.nonzero()
    pairs = np.empty(len(rows) + len(rare), PAIR)
    for n in range(len(rows)):
        pairs[n]["word"], pairs[n]["context"] = rows[n], contexts[n]
        pairs[n]["count"] = table[rows[n], contexts[n]]
    for n, (key, count) in enumerate(rare.items(), len(rows)):
        pairs[n]["word"], pairs[n]["context"] = divmod(key, n_words)
        pairs[n]["count"] = count
    return pairs


@numba.njit(nogil=True, cache=True)
def _in_blocks(listed: AnyArray, group: int, n_groups: int) -> tuple[AnyArray, AnyArray]:
    """Order one group's pairs by context group, shuffled within each; and count those of each."""
    sizes = np.zeros(n_groups, np.int64)
    for pair in listed:
        sizes[pair["context"] % n_groups] += 1
    starts = np.cumsum(sizes) - sizes
    pairs, filled = np.empty_like(listed), np.zeros(n_groups, np.int64)
    np.random.seed(group)  # noqa: NPY002 (numba's own generator, one per thread)
    for pair in listed:
        block = pair["context"] % n_groups
        slot = starts[block] + np.random.randint(filled[block] + 1)  # noqa: NPY002
        pairs[starts[block] + filled[block]] = pairs[slot]
        pairs[slot] = pair
        pairs[slot]["word"] = pair["word"] * n_groups + group
        filled[block] += 1
    return pairs, sizes
