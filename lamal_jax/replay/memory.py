"""Real rows of earlier tasks, for the baselines that store some."""

from dataclasses import dataclass

from lamal_jax.tasks import Example
from lifelong_jax.learner import Stage
from lifelong_jax.state import Part, State, record

type Row = tuple[str, str, tuple[str, ...]]  # The context, the question and the first answer.


@record("lamal.stored_rows")
@dataclass(frozen=True)
class StoredRows:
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


def with_stored_rows(state: State, stage: Stage, count: int) -> State:
    """Stores up to `count` of the stage's training rows."""
    stored = state.get(StoredRows) or StoredRows()
    return state.with_records(stored.with_task(stage.tasks[0].id, some_rows(stage, count)))
