"""Task ids and names, and the list of what has happened to a run's tasks."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from lifelong_jax.task import Task


def admitted(task: Task[Any], task_id: int, taken: Collection[str]) -> Task[Any]:
    """The task with its id and a name that is not `taken`. Of two of one name, the second is `name-2`."""
    names = itertools.chain([task.name], (f"{task.name}-{number}" for number in itertools.count(2)))
    return replace(task, id=task_id, name=next(name for name in names if name not in taken))


def event(kind: str, **details: Any) -> dict[str, Any]:
    """The history's entry for what has happened just now."""
    return {"event": kind, **details, "time": datetime.now(UTC).isoformat(timespec="seconds")}


def learned(tasks: Sequence[Task[Any]], replaced: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """The entries for a stage's tasks. `replaced` describes the task whose place they took."""
    kind, more = (
        ("replaced", {"old_id": replaced["id"], "old": replaced["name"]}) if replaced else ("learned", {})
    )
    return [event(kind, task_id=task.id, task=task.name, **more) for task in tasks]


def described(entry: Mapping[str, Any]) -> str:
    match entry:
        case {"event": "replaced", "old": old, "task": task}:
            return f"replaced {old} by {task}"
        case {"event": "renamed", "old": old, "intent": new}:
            return f"renamed {old} to {new}"
        case {"event": "undone", "step": step}:
            return f"undid: {described(step)}"
        case {"event": "forgotten", "task": task}:
            return f"forgot {task}"
    return f"{entry['event']} {entry.get('task') or entry.get('intent') or 'an intent that is forgotten'}"
