"""Tasks whose rows are Python objects. For the length of one call, each is a source like any other."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifelong_jax.errors import UserError, unknown
from lifelong_jax.task import IN_MEMORY, SPLIT_NAMES, SPLITS


@dataclass(frozen=True, eq=False)
class Rows:
    """One split."""

    name: str  # For messages.
    given: Any  # A list of mappings, a pandas DataFrame or a Hugging Face Dataset.

    def __str__(self) -> str:
        return self.name

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        """Each row, with its cells as JSON would have them."""
        for row in self.given.to_dict("records") if hasattr(self.given, "iloc") else self.given:
            yield {key: _plain(value) for key, value in row.items()} if isinstance(row, Mapping) else row


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


@dataclass(frozen=True)
class InMemory:
    name: str
    splits: Mapping[str, Rows]
    options: Mapping[str, str]


_offered: ContextVar[Mapping[str, InMemory]] = ContextVar("offered")


def task_of(given: Any, name: str) -> InMemory:
    """From training rows, or a mapping of splits to rows, which may also have a task's options, as text."""
    if not isinstance(given, Mapping):
        given = {"train": given}
    options = {key: str(value) for key, value in given.items() if isinstance(value, str | int | float)}
    options |= {key: "\n".join(given[key]) for key in given if key.endswith("_names") and key not in options}
    name, splits = options.get("name", name), {}
    for key in given.keys() - options.keys():
        if key not in SPLIT_NAMES:
            raise unknown("split", key, SPLITS)
        if not isinstance(given[key], Iterable):
            raise UserError(f"A task is a name, a path or rows, not {type(given[key]).__name__}.")
        rows = list(given[key]) if isinstance(given[key], Iterator) else given[key]
        splits[SPLIT_NAMES[key]] = Rows(f"The {key} rows of {name}", rows)
    if not splits:
        raise UserError(
            "A task in memory is a list of rows, or a mapping such as {'train': rows, 'test': rows}."
        )
    return InMemory(name, splits, options)


@contextmanager
def offered(tasks: Sequence[str | InMemory]) -> Iterator[list[str]]:
    """A source for each task. One in memory can be found by it until the block ends, and never again."""
    sources = [task if isinstance(task, str) else IN_MEMORY + secrets.token_hex(4) for task in tasks]
    token = _offered.set(
        {source: task for source, task in zip(sources, tasks, strict=True) if not isinstance(task, str)}
    )
    try:
        yield sources
    finally:
        _offered.reset(token)


def find(source: str) -> InMemory:
    if source not in _offered.get({}):
        raise UserError("its rows were given in memory.")
    return _offered.get()[source]
