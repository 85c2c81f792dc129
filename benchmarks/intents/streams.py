"""The streams of the tables, drawn by seed from the built-in tasks and written as a user's files."""

import json
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cl_lstm_jax import tasks
from cl_lstm_jax.config import defaults
from cl_lstm_jax.tasks import Utterance

MONTHS = {"banking77": 7, "clinc150": 15}
ATIS = ("atis_flight", "atis_airfare", "atis_ground_service", "atis_airline", "atis_abbreviation")


class Month(NamedTuple):
    train: Sequence[Utterance]
    scored: Sequence[Utterance]


def read(source: str, split: str) -> Month:
    """With `split` "test", a set that has no validation file gives up none of its training rows."""
    task = tasks.load(source, defaults())
    whole = split == "test" and source.startswith("banking77")
    return Month([*task.train, *(task.valid if whole else ())], task.rows(split))


def by_intent(name: str, keep: Callable[[int], int | None], split: str, seed: int) -> list[Month]:
    """The set's intents in months. Of intent number n, `keep(n)` training rows are drawn."""
    months, number = [], 0
    for part in range(1, MONTHS[name] + 1):
        month, grouped = read(f"{name}?part={part}/{MONTHS[name]}&order={seed}", split), defaultdict(list)
        for row in shuffled(month.train, seed):
            grouped[row.intent].append(row)
        train = [row for n, rows in enumerate(grouped.values(), number) for row in rows[: keep(n)]]
        months.append(month._replace(train=train))
        number += len(grouped)
    return months


def atis(split: str, seed: int) -> list[Month]:
    return [read(f"atis?intent={intent}", split) for intent in (shuffled(ATIS, seed) if seed else ATIS)]


def few(name: str, rows: int, split: str, seed: int) -> list[Month]:
    month = read(name, split)
    return [month._replace(train=shuffled(month.train, seed)[:rows])]


def dealt(name: str, count: int, split: str, seed: int) -> list[Month]:
    """The rows at random in `count` months, each scored on the whole split."""
    month = read(name, split)
    return [month._replace(train=shuffled(month.train, seed)[n::count]) for n in range(count)]


def shuffled[T](items: Sequence[T], seed: int) -> list[T]:
    draw = random.Random(seed).random
    return sorted(items, key=lambda _: draw())


STREAMS: dict[str, Callable[[str, int], list[Month]]] = {
    **{name: partial(by_intent, name, lambda n: None) for name in MONTHS},
    **{f"{name}_10": partial(by_intent, name, lambda n: 10) for name in MONTHS},
    **{f"{name}_cut": partial(by_intent, name, lambda n: 5 if n % 2 else None) for name in MONTHS},
    "atis": atis,
    "snips_140": partial(few, "snips", 140),
    "restaurant_200": partial(few, "restaurant", 200),
    "snips_whole": partial(dealt, "snips", 1),
    "snips_dealt": partial(dealt, "snips", 4),
}


def write(months: Sequence[Month], folder: Path) -> list[str]:
    """A task's folder for each month, with the scored rows as its test file."""
    places = [folder / f"month{number}" for number in range(1, len(months) + 1)]
    for place, month in zip(places, months, strict=True):
        place.mkdir(parents=True, exist_ok=True)
        for split, rows in zip(("train", "test"), month, strict=True):
            (place / f"{split}.jsonl").write_text("".join(json.dumps(row._asdict()) + "\n" for row in rows))
    return list(map(str, places))
