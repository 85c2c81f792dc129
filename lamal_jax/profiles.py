"""What LAMAL remembers of a task in order to check its samples: hashed counts, and no text."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lamal_jax.formats import Corpus

_BUCKETS = 1 << 16
_UNSEEN_SHARE = 0.1  # Of the probability, spread evenly over the buckets.
_BITS_PER_ROW = 32
_COMMON_ANSWER = 0.02


class Profile(NamedTuple):
    ngrams: np.ndarray  # Log-probability of each bucket of hashed tokens and token pairs.
    prompts: np.ndarray  # Bits set by the training prompts' hashes; about 3% of other prompts hit one.
    answer_hashes: np.ndarray  # Of the answers that many rows share,
    answer_shares: np.ndarray  # and the share of each.

    @classmethod
    def of(cls, corpus: Corpus) -> "Profile":
        counts = sum(np.bincount(buckets, minlength=_BUCKETS) for buckets in _buckets(corpus.tokens))
        ngrams = np.log((1 - _UNSEEN_SHARE) * counts / np.sum(counts) + _UNSEEN_SHARE / _BUCKETS)
        bits = np.zeros(_BITS_PER_ROW * len(corpus), bool)
        answers: Counter[int] = Counter()
        for prompt, answer in _parts(corpus):
            bits[_hash(prompt) % len(bits)] = True
            answers[_hash(answer)] += 1
        common = {
            key: n / len(corpus) for key, n in answers.items() if n > max(_COMMON_ANSWER * len(corpus), 2)
        }
        shares = np.array(list(common.values()), np.float32)
        return cls(ngrams.astype(np.float32), np.packbits(bits), np.array(list(common), np.uint32), shares)

    def may_have_trained_on(self, prompt: Sequence[int]) -> bool:
        byte, bit = divmod(_hash(prompt) % (8 * len(self.prompts)), 8)
        return bool(self.prompts[byte] >> (7 - bit) & 1)

    def answer_class(self, answer: Sequence[int]) -> tuple[int | None, float]:
        """Which common answer this is, or None for any other, and that class's share in training."""
        found = np.flatnonzero(self.answer_hashes == _hash(answer))
        if len(found):
            return int(found[0]), float(self.answer_shares[found[0]])
        return None, 1 - float(self.answer_shares.sum())


def foreignness(tokens: Sequence[int], own: Profile, others: Sequence[Profile]) -> float:
    """The most nats by which another task explains some stretch of a sample better than its own does."""
    buckets = np.stack(_buckets(np.array(tokens)))
    most = 0.0
    for other in others:
        evidence = np.cumsum(np.append(0, (other.ngrams[buckets] - own.ngrams[buckets]).sum(axis=0)))
        most = max(most, float(np.max(evidence - np.minimum.accumulate(evidence))))
    return most


def _buckets(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each token alone, and with the token before it."""
    single = tokens.astype(np.uint64)
    pair = (np.roll(single, 1) + np.uint64(1)) << np.uint64(32) | single
    golden, shift = np.uint64(0x9E3779B97F4A7C15), np.uint64(48)  # Fibonacci hashing, down to 16 bits.
    return (single * golden >> shift).astype(np.int32), (pair * golden >> shift).astype(np.int32)


def _hash(tokens: Sequence[int] | np.ndarray) -> int:
    return zlib.crc32(np.asarray(tokens, "<i4").tobytes())


def _parts(corpus: Corpus) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start, prompt, length in zip(corpus.starts_N, corpus.prompts_N, corpus.lengths_N, strict=True):
        yield corpus.tokens[start : start + prompt - 1], corpus.tokens[start + prompt : start + length - 1]
