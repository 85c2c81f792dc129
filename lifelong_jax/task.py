"""One task of a stream, as read from its files."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

SPLITS = ("train", "valid", "test")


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

    def rows(self, split: str) -> Sequence[Row]:
        return {"train": self.train, "valid": self.valid, "test": self.test}[split]

    def fingerprint(self, split: str) -> str:
        return hashlib.sha256(json.dumps(list(self.rows(split))).encode()).hexdigest()[:16]

    def describe(self) -> dict[str, Any]:
        """What a run records about the task; it holds none of the text."""
        return {
            "name": self.name,
            "source": self.source,
            "metric": self.metric,
            "complete": self.complete,
            "sizes": {split: len(self.rows(split)) for split in SPLITS},
            "fingerprints": {split: self.fingerprint(split) for split in SPLITS},
        }
