"""Holding out missing splits and capping large ones, by seed."""

import logging
import random
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from ml_collections import ConfigDict

from lifelong_jax.errors import UserError
from lifelong_jax.task import SPLITS

# Built-in tasks are sampled with this seed and not the run's, so all runs are scored on the same rows.
FIXED_SEED = 0
DEFAULT_HOLD_OUT = 0.1

_log = logging.getLogger(__name__)


def _shuffled_units(keys: Iterable[Hashable], seed: str) -> list[list[int]]:
    """The positions of rows, gathered by key, in an order that every Python version reproduces."""
    units: dict[Hashable, list[int]] = {}
    for position, key in enumerate(keys):
        units.setdefault(key, []).append(position)
    draw = random.Random(seed).random
    return sorted(units.values(), key=lambda _: draw())


def _take(units: Iterable[list[int]], size: int) -> set[int]:
    """Whole units that hold at most `size` rows together, or the smallest if none fits."""
    taken: set[int] = set()
    smallest: list[int] = []
    for unit in units:
        if len(taken) + len(unit) <= size:
            taken.update(unit)
            if len(taken) == size:
                break
        elif not smallest or len(unit) < len(smallest):
            smallest = unit
    return taken or set(smallest)


def _divide[Row](rows: Sequence[Row], taken: set[int]) -> tuple[list[Row], list[Row]]:
    return [rows[i] for i in sorted(taken)], [row for i, row in enumerate(rows) if i not in taken]


def sample[Row](rows: Sequence[Row], size: int, seed: str) -> tuple[Sequence[Row], Sequence[Row]]:
    """At most `size` rows (0 is all) in whole groups, and the others, both in their first order."""
    if not 0 < size < len(rows):
        return rows, []
    keys = (getattr(row, "group", "") or position for position, row in enumerate(rows))
    return _divide(rows, _take(_shuffled_units(keys, seed), size))


class Splits[Row: tuple[Any, ...]]:
    """A task's three splits, each read when it is first needed.

    `readers` has the splits that exist. Those of the others that are `used` are held out of train, where
    rows with the same `identity` (one dialogue, or one input written twice) all go to the same side.
    Nothing is held out of a train split that has fewer than `least` different rows.
    """

    def __init__(
        self,
        name: str,
        readers: Mapping[str, Callable[[], Sequence[Row]]],
        identity: Callable[[Row], Hashable],
        seed: int,
        hold_out: str | None = None,
        used: Collection[str] = SPLITS,
        least: int = 0,
    ) -> None:
        self._name, self._identity, self._seed, self._least = name, identity, seed, least
        self._readers = {split: cache(reader) for split, reader in readers.items()}
        self._share = _parse_share(hold_out)
        self._missing = [split for split in ("test", "valid") if split in used and split not in readers]
        self._from_train: dict[str, Sequence[Row]] = {}

    def whole(self, split: str) -> Sequence[Row]:
        """All of a split's rows, without a cap."""
        if split in self._readers and (split != "train" or not self._missing):
            return self._read(split)
        if split not in ("train", *self._missing):
            return ()
        if "train" not in self._readers:
            also = "" if split == "train" else ", and no train file to hold such rows out of"
            raise UserError(f"Task {self._name} has no {split} file{also}.")
        self._from_train = self._from_train or self._hold_out(self._read("train"))
        return self._from_train[split]

    def capped(self, config: ConfigDict, wanted: Collection[str]) -> dict[str, Sequence[Row]]:
        """The `wanted` splits within the config's caps. The others are empty."""
        rows: dict[str, Sequence[Row]] = {}
        for split in SPLITS:
            size = config.max_train_examples if split == "train" else config.max_test_examples
            rows[split] = (
                sample(self.whole(split), size, f"{self._seed} {split}")[0] if split in wanted else ()
            )
        return rows

    def every_row(self, split: str) -> dict[str, Sequence[Row]]:
        """A whole file as `split`: its own if there is one, else the least likely to have been learned."""
        there = next(name for name in (split, "test", "valid", "train") if name in self._readers)
        if there != split and len(self._readers) > 1:
            _log.info("%s has no %s split: scoring its %s rows.", self._name, split, there)
        return dict.fromkeys(SPLITS, ()) | {split: self._read(there)}

    def _read(self, split: str) -> Sequence[Row]:
        rows = self._readers[split]()
        if not rows:
            raise UserError(f"The {split} split of task {self._name} has no rows.")
        return rows

    def _hold_out(self, train: Sequence[Row]) -> dict[str, Sequence[Row]]:
        units = _shuffled_units(map(self._identity, train), f"{self._seed} hold out")
        if len(units) < self._least:
            _log.info("%s has too few rows to spare any for a score.", self._name)
            return dict.fromkeys(self._missing, ()) | {"train": train}
        if len(units) <= len(self._missing):
            raise UserError(
                f"Task {self._name} has too few different training rows to hold out its "
                f"{' and '.join(self._missing)} rows. Add rows, or files for those splits."
            )
        held: dict[str, Sequence[Row]] = {}
        gone: set[int] = set()
        for split in self._missing:
            taken = _take(units, max(1, round(self._share * len(train))))
            units = [unit for unit in units if unit[0] not in taken]
            held[split] = [train[position] for position in sorted(taken)]
            gone |= taken
            message = "%s has no %s split: holding out %d of its %d training rows (seed %d)."
            _log.warning(message, self._name, split, len(taken), len(train), self._seed)
        return held | {"train": _divide(train, gone)[1]}


def _parse_share(text: str | None) -> float:
    try:
        if 0 < (share := float(text or DEFAULT_HOLD_OUT)) <= 0.4:
            return share
    except ValueError:
        pass
    raise UserError(f"hold_out must be a share above 0 and at most 0.4, not {text!r}.")
