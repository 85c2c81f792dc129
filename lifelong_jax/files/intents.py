"""The public sets of intents that both systems read, and cutting a task's intents into a stream."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path

from lifelong_jax.errors import UserError
from lifelong_jax.files.labels import Readers
from lifelong_jax.files.tables import read_cells
from lifelong_jax.files.text import read_json, read_lines

PART_OPTIONS = ("part", "order")


def _banking77(path: Path) -> Iterator[tuple[str, str]]:
    return ((text, intent) for _, (text, intent) in islice(read_cells(path, read_lines(path)), 1, None))


def _clinc150(path: Path, key: str) -> Iterator[tuple[str, str]]:
    return ((text, intent) for text, intent in read_json(path)[key])


# Each gives a split's texts with their intents.
PARSERS: Mapping[str, Callable[..., Iterable[tuple[str, str]]]] = {
    "banking77": _banking77,
    "clinc150": _clinc150,
    "clinc150_oos": _clinc150,
}


def part_of[Row](
    name: str, readers: Readers[Row], label: Callable[[Row], str | None], options: Mapping[str, str]
) -> tuple[str, Readers[Row]]:
    """A task's name and readers under the option `part=K/N`.

    The training rows' labels are shuffled by the option `order`, a seed, and dealt into N parts. Every split
    keeps the rows of part K.
    """
    if "part" not in options:
        return name, readers
    found = re.fullmatch(r"([0-9]+)/([0-9]+)", options["part"])
    if not found or not 1 <= (part := int(found[1])) <= (parts := int(found[2])):
        raise UserError(f"part must be like 2/7, the second of seven, not {options['part']!r}.")
    readers = {split: cache(reader) for split, reader in readers.items()}

    @cache
    def chosen() -> set[str]:
        labels = sorted(set(filter(None, map(label, readers.get("train", list)()))))
        if len(labels) < parts:
            raise UserError(f"{name} has {len(labels)} intents to train on, too few for {parts} parts.")
        draw = random.Random(options.get("order", "0")).random
        return set(sorted(labels, key=lambda _: draw())[part - 1 :: parts])

    def read(split: str) -> Sequence[Row]:
        return [row for row in readers[split]() if label(row) in chosen()]

    return f"{name}-{part}", {split: partial(read, split) for split in readers}
