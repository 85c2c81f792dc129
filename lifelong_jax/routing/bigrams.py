"""`router=bigrams`: chooses a task's expert from the words alone, by a small language model for each task.

Each is a bigram model with Witten-Bell smoothing, which treats small and large tasks alike. It is counted
once, from its own task's rows. No pair of words is stored: pairs are counted in a table so small that
about one in sixteen of the pairs that never occurred reads as if it had.

Axes: N tokens, B rows, K tasks, V a task's words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from lifelong_jax.routing import ngrams
from lifelong_jax.state import Part, record

BUCKETS_PER_PAIR = 16
UNSEEN_WORDS = 100_000  # They share the probability that smoothing leaves for new words.
BOUNDARY = "<boundary>"  # Stands between rows.

type Words = Sequence[str]  # One row, as its system has normalised it.


@record("bigrams")
@dataclass(frozen=True)
class Bigrams:
    """What the router keeps of one task."""

    words: np.ndarray  # [V], the ids of its words, sorted.
    occurrences: np.ndarray  # [V]
    followers: np.ndarray  # [V], how many different words came next.
    pairs: np.ndarray  # Hashed counts of word pairs.

    @classmethod
    def of(cls, rows: Sequence[Words]) -> Bigrams:
        words_V, text_N = _encode(rows)
        pairs = np.unique(text_N[:-1] * len(words_V) + text_N[1:])
        return cls(
            words_V,
            np.bincount(text_N[1:]).astype(np.int32),
            np.bincount(pairs // len(words_V)).astype(np.int32),
            ngrams.count(_pair_hashes(words_V[text_N]), BUCKETS_PER_PAIR * len(pairs)),
        )


def _encode(rows: Sequence[Words]) -> tuple[np.ndarray, np.ndarray]:
    """The rows' distinct word ids, sorted, and the text as places among them."""
    words = [BOUNDARY, *(word for row in rows for word in (*row, BOUNDARY))]
    return np.unique(ngrams.word_ids(words), return_inverse=True)


def _pair_hashes(ids_N: np.ndarray) -> np.ndarray:
    return ngrams.pair_hashes(ids_N[:-1], ids_N[1:], bits=32)


def probabilities(tasks: Sequence[Bigrams], rows: Sequence[Words]) -> np.ndarray:
    """Each task's probability for each row, [B, K], all tasks being equally likely beforehand."""
    hashes, text_N = _encode(rows)
    pair_N, spans_B = _pair_hashes(hashes[text_N]), np.array([len(row) + 1 for row in rows])

    def log_likelihood(counts: Bigrams) -> np.ndarray:
        words = len(counts.words)
        place = np.minimum(np.searchsorted(counts.words, hashes), words - 1)
        known = counts.words[place] == hashes
        seen_N = (counts.occurrences[place] * known)[text_N]
        followers_N = np.where(known, counts.followers[place], 1)[text_N[:-1]]
        word_N = (seen_N[1:] + words / UNSEEN_WORDS) / (counts.occurrences.sum() + words)
        together_N = np.minimum(counts.pairs[pair_N % len(counts.pairs)], np.minimum(seen_N[:-1], seen_N[1:]))
        next_N = (together_N + followers_N * word_N) / (seen_N[:-1] + followers_N)
        return np.add.reduceat(np.log(next_N), spans_B.cumsum() - spans_B)

    score_BK = np.stack([log_likelihood(counts) for counts in tasks], axis=1)
    odds_BK = np.exp(score_BK - score_BK.max(1, keepdims=True))
    return odds_BK / odds_BK.sum(1, keepdims=True)


@record("expert")
@dataclass(frozen=True)
class Expert[Model]:
    """All that is kept of one task. It depends on no other task."""

    task_id: int
    task: str
    bigrams: Bigrams
    model: Model


class Assignment[Model](NamedTuple):
    """The rows that the router has given to one expert."""

    expert: Expert[Model]
    rows: list[int]  # Their indices.
    confidences: list[float]  # The probability of the expert's task for each.


@record("experts")
@dataclass(frozen=True)
class Experts[Model]:
    stored_text: ClassVar[str] = (
        "Hashed counts of words and word pairs, and each task's words unless it has hash_words."
    )

    parts: tuple[Part[Expert[Model]], ...] = ()

    def __iter__(self) -> Iterator[Expert[Model]]:
        return (part.value for part in self.parts)

    def with_expert(self, expert: Expert[Model]) -> Experts[Model]:
        return Experts((*self.parts, Part(f"task-{expert.task_id}-expert", expert)))

    def route(self, rows: Sequence[Words]) -> Iterator[Assignment[Model]]:
        """Gives each row to the expert of its likeliest task."""
        probability_BK = probabilities([expert.bigrams for expert in self], rows)
        choice_B, confidence_B = probability_BK.argmax(1), probability_BK.max(1).round(4)
        for number in np.unique(choice_B).tolist():
            chosen = np.flatnonzero(choice_B == number)
            yield Assignment(self.parts[number].value, chosen.tolist(), confidence_B[chosen].tolist())
