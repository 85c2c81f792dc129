"""Task ids and names, and the list of what has happened to a run's tasks."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from lifelong_jax.task import Task


def admitted(task: Task[Any], task_id: int, taken: Collection[str]) -> Task[Any]:
    """The task with its id and a name that is not `taken`. Of two of one name, the second is `name-2`."""
    names = itertools.chain([task.name], (f"{task.name}-{number}" for number in itertools.count(2)))
    return replace(task, id=task_id, name=next(name for name in names if name not in taken))


def learned(tasks: Sequence[Task[Any]]) -> list[dict[str, Any]]:
    """The history's entries for tasks that have been learned just now."""
    time = datetime.now(UTC).isoformat(timespec="seconds")
    return [{"event": "learned", "task_id": task.id, "task": task.name, "time": time} for task in tasks]
