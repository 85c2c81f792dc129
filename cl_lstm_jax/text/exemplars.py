"""Chooses the rows that are kept of a task, so that together they show as much of it as they can.

Axes: N tokens, B utterances.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.text.lexicon import Lexicon
from lifelong_jax.state import Part, record

CANDIDATES = 20_000  # A larger task is sampled first, which bounds the time.
COVERED = 0.3  # What is left of a triple's weight each time that a chosen row holds it.


@record("cl_lstm.exemplars")
@dataclass(frozen=True)
class Exemplars:
    """The rows that are kept of the earlier tasks."""

    stored_text: ClassVar[str] = "Up to `exemplars` whole rows of each task."

    parts: tuple[Part[tuple[tuple[Any, ...], ...]], ...] = ()  # Each task's, as plain tuples.

    def with_rows(self, label: str, rows: Sequence[Sequence[Any]]) -> Exemplars:
        return Exemplars((*self.parts, Part(label, tuple(map(tuple, rows))))) if rows else self

    @property
    def rows(self) -> list[Utterance]:
        return [Utterance(*row) for part in self.parts for row in part.value]


def choose(
    rows: Sequence[Utterance], count: int, lexicon: Lexicon, rng: np.random.Generator
) -> list[Utterance]:
    """A greedy cover of the task's (word, tag, intent) triples, each weighted by how often it occurs."""
    if count == 0 or count >= len(rows):
        return list(rows[:count])
    rows = [rows[index] for index in rng.permutation(len(rows))[: max(CANDIDATES, count)].tolist()]
    features_NF, tags_N, intents_B, starts_B, lengths_B, _ = lexicon.encode(rows)
    triples_N3 = np.stack([features_NF[:, 0], tags_N, np.repeat(intents_B, lengths_B)], axis=1)
    _, triple_N, occurrences = np.unique(triples_N3, axis=0, return_inverse=True, return_counts=True)
    weights, cost_B = occurrences.astype(float), np.sqrt(lengths_B)
    chosen: list[int] = []
    for _ in range(count):
        gain_B = np.add.reduceat(weights[triple_N], starts_B) / cost_B
        gain_B[chosen] = -1
        chosen.append(best := int(gain_B.argmax()))
        start, length = int(starts_B[best]), int(lengths_B[best])
        held: np.ndarray = triple_N[start : start + length]  # As one expression, this takes mypy minutes.
        weights[held] *= COVERED
    return [rows[index] for index in chosen]
