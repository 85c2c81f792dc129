"""Counts of tokens and token pairs in a table of hashed buckets, which holds no text."""

import zlib
from collections.abc import Sequence

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Stored counts depend on these functions, which must not change.


def word_ids(words: Sequence[str]) -> np.ndarray:
    """A 32-bit number for each word, the same in every process."""
    ids = {word: zlib.crc32(word.encode()) for word in set(words)}
    return np.fromiter(map(ids.__getitem__, words), np.uint32, len(words))


def pair_hashes(first: np.ndarray | int, second: np.ndarray, bits: int) -> np.ndarray:
    """Fibonacci hashes, of so many `bits`, of the pairs of 32-bit ids `first[n]` and `second[n]`."""
    pairs = np.asarray(first, np.uint64) << np.uint64(32) | second.astype(np.uint64)
    return (pairs * _GOLDEN >> np.uint64(64 - bits)).astype(np.int64)


def count(hashes: np.ndarray, buckets: int) -> np.ndarray:
    """How many of the hashes fall in each of the buckets. Hash h falls in bucket h % buckets."""
    return np.bincount(hashes.ravel() % buckets, minlength=buckets).astype(np.int32)
