"""Everything that a model is between updates: its weights, and what its system and method remember."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

type Tree = Any  # Nested dicts of arrays.

RECORD_TYPES: dict[str, type] = {}


def record[T](name: str) -> Callable[[type[T]], type[T]]:
    """Lets a frozen dataclass or a named tuple be stored, under a `name` that must never change.

    Its fields may hold JSON values, arrays, tuples, dicts with string keys, parts and other records.
    `storage/codec.py` turns it into arrays and JSON.
    """

    def register(kind: type[T]) -> type[T]:
        RECORD_TYPES[name] = kind
        return kind

    return register


@dataclass(frozen=True, eq=False)
class Part[T]:
    """A value that never changes. It is written once, in a file of its own, and not with each checkpoint."""

    label: str  # Begins the file's name, as in "task-3-expert".
    value: T


@dataclass(frozen=True)
class State:
    """A model between updates. Every method returns a changed copy."""

    arrays: dict[str, Tree]  # "params", and whatever a user's method adds through `with_arrays`.
    facts: dict[str, Any] = field(default_factory=dict)  # JSON values that a user's method adds.
    records: Mapping[type, Any] = field(default_factory=dict)  # At most one of each `record` type.

    @property
    def params(self) -> Tree:
        """All of the model's weights, frozen ones included."""
        return self.arrays["params"]

    def __getitem__[T](self, kind: type[T]) -> T:
        return self.records[kind]

    def get[T](self, kind: type[T]) -> T | None:
        """The record of this type, or None if nothing has been remembered yet."""
        return self.records.get(kind)

    def with_records(self, *records: Any) -> State:
        """Adds these records, each in place of any other of its type."""
        return replace(self, records={**self.records, **{type(one): one for one in records}})

    def without(self, kind: type) -> State:
        return replace(self, records={other: one for other, one in self.records.items() if other is not kind})

    def with_arrays(self, **arrays: Tree) -> State:
        """Sets trees of arrays by name: `params`, or anything that a method's penalty should read."""
        return replace(self, arrays=self.arrays | arrays)

    def with_facts(self, **facts: Any) -> State:
        """Sets JSON values by name."""
        return replace(self, facts=self.facts | facts)
