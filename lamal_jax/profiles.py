"""What LAMAL remembers of a task in order to check its samples: hashed counts, and no text."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lamal_jax.formats import Corpus

_BUCKETS = 1 << 16
_UNSEEN_SHARE = 0.1  # Of the probability, spread evenly over the buckets.
_HASHES_PER_ROW = 8192  # Any other text hits a row's hash once in this many tries.


class Profile(NamedTuple):
    ngrams: np.ndarray  # Log-probability of each bucket of hashed tokens and token pairs.
    contexts: np.ndarray  # A short hash of each training row's context, sorted.

    @classmethod
    def of(cls, corpus: Corpus, contexts: Sequence[str]) -> Profile:
        counts = np.add(*(np.bincount(buckets, minlength=_BUCKETS) for buckets in _buckets(corpus.tokens)))
        ngrams = np.log((1 - _UNSEEN_SHARE) * counts / np.sum(counts) + _UNSEEN_SHARE / _BUCKETS)
        hashes = np.sort(_shorten(_text_hashes(map(str.split, contexts)), len(contexts)))
        return cls(ngrams.astype(np.float32), hashes)

    @classmethod
    def read(cls, arrays: Mapping[str, np.ndarray]) -> Profile:
        return cls(*(arrays[name] for name in cls._fields))

    def has_context(self, hashes: np.ndarray) -> bool:
        short = _shorten(hashes, len(self.contexts))
        return bool(np.any(self.contexts.take(np.searchsorted(self.contexts, short), mode="clip") == short))


def may_recite(prompt: str, profiles: Sequence[Profile]) -> bool:
    """Whether the prompt seems to begin or end with a training row's context, whatever its question."""
    words = prompt.split()
    hashes = _text_hashes(part for at in range(len(words)) for part in (words[at:], words[: at + 1]))
    return any(profile.has_context(hashes) for profile in profiles)


def foreignness(tokens: Sequence[int], own: Profile, others: Sequence[Profile]) -> float:
    """The most nats by which another task explains some stretch of a sample better than its own does."""
    buckets = np.stack(_buckets(np.array(tokens)))
    most = 0.0
    for other in others:
        gains = (other.ngrams[buckets] - own.ngrams[buckets]).sum(axis=0)
        evidence = np.cumulative_sum(gains, dtype=np.float64, include_initial=True)
        most = max(most, float(np.max(evidence - np.minimum.accumulate(evidence))))
    return most


def _buckets(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each token alone, and with the token before it."""
    single = tokens.astype(np.uint64)
    pair = (np.roll(single, 1) + np.uint64(1)) << np.uint64(32) | single
    golden, shift = np.uint64(0x9E3779B97F4A7C15), np.uint64(48)  # Fibonacci hashing, down to 16 bits.
    return (single * golden >> shift).astype(np.int32), (pair * golden >> shift).astype(np.int32)


def _text_hashes(texts: Iterable[Sequence[str]]) -> np.ndarray:
    return np.fromiter((zlib.crc32(" ".join(words).encode()) for words in texts), np.int64)


def _shorten(hashes: np.ndarray, rows: int) -> np.ndarray:
    return (hashes % (_HASHES_PER_ROW * rows)).astype(np.uint32)
