"""What LAMAL remembers of a task in order to check its samples: hashed counts, and no text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lamal_jax.formats import Corpus

_BUCKETS = 1 << 16
_UNSEEN_SHARE = 0.1  # Of the probability, spread evenly over the buckets.
_UNSEEN = np.float32(np.log(_UNSEEN_SHARE / _BUCKETS))


class Profile(NamedTuple):
    ngrams: np.ndarray  # Log-probability of each bucket of hashed tokens and token pairs.

    @classmethod
    def of(cls, corpus: Corpus) -> Profile:
        counts = np.add(*(np.bincount(buckets, minlength=_BUCKETS) for buckets in _buckets(corpus.tokens)))
        ngrams = np.log((1 - _UNSEEN_SHARE) * counts / np.sum(counts) + _UNSEEN_SHARE / _BUCKETS)
        return cls(ngrams.astype(np.float32))

    def is_familiar(self, tokens: Sequence[int]) -> bool:
        """Whether the task's training rows had at least half of these tokens."""
        return bool(np.mean(self.ngrams[_buckets(np.array(tokens))[0]] > _UNSEEN + 1e-5) >= 0.5)

    def log_likelihood(self, tokens: Sequence[int]) -> float:
        return float(self.ngrams[np.stack(_buckets(np.array(tokens)))].sum())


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
