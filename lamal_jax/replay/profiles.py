"""What LAMAL remembers of a task in order to check its samples: hashed counts, and no text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lamal_jax.text.formats import Corpus
from lifelong_jax.routing import ngrams
from lifelong_jax.state import Part, record

_BITS = 16
_BUCKETS = 1 << _BITS
_UNSEEN_SHARE = 0.1  # Of the probability, spread evenly over the buckets.
_UNSEEN = np.float32(np.log(_UNSEEN_SHARE / _BUCKETS))


@record("lamal.profile")
@dataclass(frozen=True)
class Profile:
    ngrams: np.ndarray  # The log-probability of each bucket of hashed tokens and token pairs.

    @classmethod
    def of(cls, corpus: Corpus) -> Profile:
        counts = ngrams.count(_buckets(corpus.tokens), _BUCKETS)
        shares = (1 - _UNSEEN_SHARE) * counts / counts.sum() + _UNSEEN_SHARE / _BUCKETS
        return cls(np.log(shares).astype(np.float32))

    def is_familiar(self, tokens: Sequence[int]) -> bool:
        """Whether the task's training rows had at least half of these tokens."""
        seen: np.ndarray = self.ngrams[_buckets(tokens)[0]] > _UNSEEN + 1e-5
        return bool(seen.mean() >= 0.5)

    def log_likelihood(self, tokens: Sequence[int]) -> float:
        return float(self.ngrams[_buckets(tokens)].sum())


@record("lamal.profiles")
@dataclass(frozen=True)
class Profiles:
    """One for each task learned, in order."""

    stored_text: ClassVar[str] = "Hashed counts of each task's tokens and token pairs."

    parts: tuple[Part[Profile], ...] = ()

    def with_task(self, task_id: int, profile: Profile) -> Profiles:
        return Profiles((*self.parts, Part(f"task-{task_id}-profile", profile)))


def foreignness(tokens: Sequence[int], own: Profile, others: Sequence[Profile]) -> float:
    """The most nats by which another task explains some stretch of a sample better than its own does."""
    buckets = _buckets(tokens)
    most = 0.0
    for other in others:
        gains = (other.ngrams[buckets] - own.ngrams[buckets]).sum(axis=0)
        evidence = np.cumulative_sum(gains, dtype=np.float64, include_initial=True)
        most = max(most, float(np.max(evidence - np.minimum.accumulate(evidence))))
    return most


def _buckets(tokens: Sequence[int] | np.ndarray) -> np.ndarray:
    """[2, tokens]: the bucket of each token alone, and of it with the token before."""
    ids = np.asarray(tokens)
    return np.stack([ngrams.pair_hashes(before, ids, _BITS) for before in (0, np.roll(ids, 1) + 1)])
