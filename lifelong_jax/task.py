"""One task of a stream, as read from its files."""

import enum
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

SPLITS = ("train", "valid", "test")
# What files, columns and sheets call the splits.
SPLIT_NAMES = dict.fromkeys(("train", "training"), "train") | dict.fromkeys(
    ("test", "testing", "testb"), "test"
)
SPLIT_NAMES |= dict.fromkeys(("valid", "validation", "val", "dev", "development", "testa"), "valid")
IN_MEMORY = "memory:"  # Begins the source of a task whose rows were in no file.


class Reading(enum.Enum):
    """The rules by which a task's files become its splits."""

    TRAINING = enum.auto()  # A missing split is held out of the training rows if the run will use it.
    SCORING = enum.auto()  # Nothing of a user's files is held out or capped.
    AS_GIVEN = enum.auto()  # Each split that the files have, and nothing held out.
    # For a task that was recorded without `split_rules`, and so must be divided as it was then: both
    # missing splits are held out, and a file counts as labelled whatever its labels are.
    FIRST_RULES = enum.auto()

    @classmethod
    def of(cls, described: Mapping[str, Any]) -> Reading:
        """The rules that give a recorded task the rows that it had."""
        return cls.TRAINING if "split_rules" in described else cls.FIRST_RULES


@dataclass(frozen=True)
class Task[Row: tuple[Any, ...]]:
    """Rows are named tuples of JSON values. A split that was not asked for is empty."""

    name: str
    source: str  # Finds the task again from any working directory.
    train: Sequence[Row] = ()
    valid: Sequence[Row] = ()
    test: Sequence[Row] = ()
    metric: str = ""  # The headline metric, in a system where tasks differ in it.
    complete: bool = False  # Whether these are exactly the rows that the paper used.
    id: int = 0  # Given by the run, from 1. It never changes, and no other task of the run ever has it.
    # Training rows that were held out as `test`, and that are learned as well once they have been scored.
    held_back: Sequence[Row] = ()
    read_as: Sequence[str] = field(default=(), compare=False)  # For the user: how each file was read.

    def rows(self, split: str) -> Sequence[Row]:
        return {"train": self.train, "valid": self.valid, "test": self.test}[split]

    def whole(self) -> Task[Row]:
        """The task with the rows that were held back among its training rows."""
        return replace(self, train=[*self.train, *self.held_back], held_back=()) if self.held_back else self

    def fingerprint(self, split: str) -> str:
        return hashlib.sha256(json.dumps(list(self.rows(split))).encode()).hexdigest()[:16]

    def describe(self) -> dict[str, Any]:
        """What a run records about the task; it holds none of the text."""
        return {
            "id": self.id,
            "name": self.name,
            "source": self.source,
            "metric": self.metric,
            "complete": self.complete,
            "sizes": {split: len(self.rows(split)) for split in SPLITS},
            "fingerprints": {split: self.fingerprint(split) for split in SPLITS},
            "split_rules": 2,
        } | ({"scored_once": True} if self.held_back else {})


def is_built_in(described: Mapping[str, Any]) -> bool:
    """Whether a recorded task is public. The source of a user's files is their absolute path."""
    return not (
        Path(described["source"]).is_absolute() or described["source"].startswith(("tfds:", IN_MEMORY))
    )
