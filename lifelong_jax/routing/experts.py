"""The store of frozen experts, one for each task. What an expert is belongs to the system."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifelong_jax.routing import router
from lifelong_jax.state import Part, record


@record("expert")
@dataclass(frozen=True)
class Expert[Model]:
    """All that is kept of one task. It depends on no other task."""

    task_id: int
    task: str
    bigrams: router.Bigrams
    model: Model


class Assignment[Model](NamedTuple):
    """The rows that the router has given to one expert."""

    expert: Expert[Model]
    rows: list[int]  # Their indices.
    confidences: list[float]  # The probability of the expert's task for each.


@record("experts")
@dataclass(frozen=True)
class Experts[Model]:
    parts: tuple[Part[Expert[Model]], ...] = ()

    def __iter__(self) -> Iterator[Expert[Model]]:
        return (part.value for part in self.parts)

    def with_expert(self, expert: Expert[Model]) -> Experts[Model]:
        return Experts((*self.parts, Part(f"task-{expert.task_id}-expert", expert)))

    def route(self, rows: Sequence[router.Words]) -> Iterator[Assignment[Model]]:
        """Gives each row to the expert of its likeliest task."""
        probability_BK = router.probabilities([expert.bigrams for expert in self], rows)
        choice_B, confidence_B = probability_BK.argmax(1), probability_BK.max(1).round(4)
        for number in np.unique(choice_B).tolist():
            chosen = np.flatnonzero(choice_B == number)
            yield Assignment(self.parts[number].value, chosen.tolist(), confidence_B[chosen].tolist())
