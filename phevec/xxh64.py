"""XXH64 of many short values at once, each with a seed of its own. The library takes one value per call."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_intdigest

_P1, _P2, _P3, _P4, _P5 = map(
    np.uint64, (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5)
)
_STRIPE = 32
"""From this many bytes on, the algorithm is another."""


def hash_numbers(numbers: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Of each number's bytes. Seeds and hashes are uint64."""
    return _hash_rows(np.ascontiguousarray(numbers)[:, None].view(np.uint8), seeds)


def hash_texts(texts: pa.Array, seeds: np.ndarray) -> np.ndarray:
    """Of each text's UTF-8. None may be null."""
    coded, hashes = texts.cast(pa.large_binary()).dictionary_encode(), np.empty_like(seeds)
    text, lengths = coded.indices.to_numpy(), pc.binary_length(coded.dictionary).to_numpy()
    own_lengths = lengths[text]
    for length in np.unique(lengths):
        is_as_long, rows = lengths == length, np.flatnonzero(own_lengths == length)
        joined = b"".join(coded.dictionary.filter(is_as_long).to_pylist())
        distinct = np.frombuffer(joined, np.uint8).reshape(is_as_long.sum(), length)
        hashes[rows] = _hash_rows(distinct.take((np.cumsum(is_as_long) - 1)[text[rows]], axis=0), seeds[rows])
    return hashes


def _hash_rows(rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """`rows` are bytes."""
    if (length := rows.shape[1]) >= _STRIPE:
        return np.fromiter(map(xxh64_intdigest, rows, seeds.tolist()), np.uint64, len(rows))
    hashes, words, halves = seeds + _P5 + np.uint64(length), length // 8 * 8, length // 4 * 4
    for word in rows[:, :words].view("<u8").T:
        hashes = _rotated(hashes ^ _rotated(word * _P2, 31) * _P1, 27) * _P1 + _P4
    for half in rows[:, words:halves].view("<u4").T:
        hashes = _rotated(hashes ^ half * _P1, 23) * _P2 + _P3
    for byte in rows[:, halves:].T:
        hashes = _rotated(hashes ^ byte * _P5, 11) * _P1
    hashes = (hashes ^ hashes >> 33) * _P2
    hashes = (hashes ^ hashes >> 29) * _P3
    return hashes ^ hashes >> 32


def _rotated(values: np.ndarray, bits: int) -> np.ndarray:
    return values << bits | values >> 64 - bits
