"""Tasks whose rows are Python objects. For the length of one call, each is a source like any other."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lifelong_jax.errors import UserError, unknown
from lifelong_jax.files.text import Record, as_record, convert
from lifelong_jax.task import IN_MEMORY, SPLITS

_SPLIT_NAMES = {split: split for split in SPLITS} | {"validation": "valid", "val": "valid", "dev": "valid"}


@dataclass(frozen=True)
class Rows:
    """One split."""

    name: str  # For messages.
    given: Any  # A list of mappings, a pandas DataFrame or a Hugging Face Dataset.

    def __str__(self) -> str:
        return self.name

    def read[Made](self, make: Callable[[Record], Made]) -> Iterator[Made]:
        rows = self.given.to_dict("records") if hasattr(self.given, "iloc") else self.given
        features = getattr(self.given, "features", None)
        features = features if isinstance(features, Mapping) else {}

        def made(row: Any) -> Made:
            if not isinstance(row, Mapping):
                raise UserError(f"a row must be a mapping, not {type(row).__name__}")
            return make(as_record({str(key): _plain(value, features.get(key)) for key, value in row.items()}))

        return convert(Path(self.name), enumerate(rows, 1), made, "row")


def _plain(value: Any, feature: Any) -> Any:
    """A cell as JSON would have it. A Dataset's class numbers become their names."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return [_plain(item, getattr(feature, "feature", None)) for item in value]
    return (
        feature.names[value] if hasattr(feature, "names") and isinstance(value, int) and value >= 0 else value
    )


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
    name, splits = options.get("name", name), {}
    for key in given.keys() - options.keys():
        if key not in _SPLIT_NAMES:
            raise unknown("split", key, SPLITS)
        if not isinstance(given[key], Iterable):
            raise UserError(f"A task is a name, a path or rows, not {type(given[key]).__name__}.")
        rows = list(given[key]) if isinstance(given[key], Iterator) else given[key]
        splits[_SPLIT_NAMES[key]] = Rows(f"The {key} rows of {name}", rows)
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
