"""GloVe's co-occurrence counts, in memory that does not grow with the corpus.

Words are dealt into groups by id. One pass over the tokens fills a dense table for one group of
centre words, so nothing is sorted or merged. The pairs are written in blocks, (centre group,
context group), which is what lets the fit run in parallel and still repeat exactly.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np

from lmfmri.arrays import AnyArray, Indices
from lmfmri.corpus.tokens import TokenStream

PAIR = np.dtype([("word", "i4"), ("context", "i4"), ("count", "f4")])

_MIN_GROUPS = 32
_TABLE_BYTES = 128 * 2**20  # for each thread


def count_pairs(
    folder: Path, stream: TokenStream, n_words: int, window: int, separator: int, threads: int
) -> None:
    """Write the sum of 1 / distance over each pair of words within a document and a window."""
    n_groups = max(_MIN_GROUPS, math.ceil(8 * n_words**2 / _TABLE_BYTES))
    ids = np.arange(n_words)

    def count_group(group: int) -> Indices:
        table = np.zeros((len(ids[group::n_groups]), n_words))
        row_of = np.where((ids % n_groups == group) & (ids != separator), ids // n_groups, -1)
        for shard in stream.shards:  # a shard holds whole documents
            _count(np.asarray(shard), row_of.astype(np.int32), window, separator, table)
        pairs, sizes = _gather(table, group, n_groups)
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
    tokens: AnyArray, row_of: AnyArray, window: int, separator: int, table: AnyArray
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
                table[row, tokens[other]] += 1 / distance


@numba.njit(nogil=True, cache=True)
def _gather(table: AnyArray, group: int, n_groups: int) -> tuple[AnyArray, AnyArray]:
    """List the table's pairs by context group, shuffled within each."""
    sizes = np.zeros(n_groups, np.int64)
    for row in range(table.shape[0]):
        for context in range(table.shape[1]):
            if table[row, context]:
                sizes[context % n_groups] += 1
    starts = np.cumsum(sizes) - sizes
    pairs, filled = np.empty(sizes.sum(), PAIR), np.zeros(n_groups, np.int64)
    np.random.seed(group)  # noqa: NPY002 (numba's own generator, one per thread)
    for row in range(table.shape[0]):
        for context in range(table.shape[1]):
            if table[row, context]:
                block = context % n_groups
                slot = starts[block] + np.random.randint(filled[block] + 1)  # noqa: NPY002
                pairs[starts[block] + filled[block]] = pairs[slot]
                pairs[slot]["word"] = row * n_groups + group
                pairs[slot]["context"] = context
                pairs[slot]["count"] = table[row, context]
                filled[block] += 1
    return pairs, sizes
