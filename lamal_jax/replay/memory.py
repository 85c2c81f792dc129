"""Real rows of earlier tasks, for the baselines that store some."""

from dataclasses import dataclass
from typing import ClassVar

from lamal_jax.tasks import Example
from lifelong_jax.learner import Learner, Stage
from lifelong_jax.state import Part, State, record

type Row = tuple[str, str, tuple[str, ...]]  # The context, the question and the first answer.


@record("lamal.stored_rows")
@dataclass(frozen=True)
class StoredRows:
    stored_text: ClassVar[str] = "Up to `memory_size` whole rows of each task."

    parts: tuple[Part[tuple[Row, ...]], ...] = ()  # One for each task learned, in order.

    def with_task(self, task_id: int, rows: list[Example]) -> StoredRows:
        kept = tuple((row.context, row.question, tuple(row.answers[:1])) for row in rows)
        return StoredRows((*self.parts, Part(f"task-{task_id}-rows", kept)))

    def by_task(self) -> list[list[Example]]:
        return [[Example(*row) for row in part.value] for part in self.parts]


def some_rows(stage: Stage, count: int) -> list[Example]:
    """Up to `count` of the stage's training rows, drawn by the run's seed."""
    (task,) = stage.tasks
    chosen = stage.rng("some rows").permutation(len(task.train))[:count]
    return [task.train[index] for index in chosen.tolist()]


def store_rows(learner: Learner, state: State, stage: Stage) -> State:
    """A method's `consolidate`, which stores up to `memory_size` of the stage's training rows."""
    stored, rows = state.get(StoredRows) or StoredRows(), some_rows(stage, learner.config.memory_size)
    return state.with_records(stored.with_task(stage.tasks[0].id, rows))
