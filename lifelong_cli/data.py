"""The `data` commands: list the built-in tasks, fetch one, look at any."""

import itertools
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from tabulate import tabulate

from cl_lstm_jax import tasks as cl_lstm_tasks
from cl_lstm_jax.tasks import reader as utterances
from cl_lstm_jax.tasks.reader import UtteranceReader
from lamal_jax import tasks as lamal_tasks
from lamal_jax.tasks.reader import ExampleReader
from lifelong_jax.config import shared_defaults
from lifelong_jax.errors import UserError
from lifelong_jax.files import containers, reading
from lifelong_jax.files.catalogue import catalogue
from lifelong_jax.files.sources import Source, find_folder
from lifelong_jax.files.text import Record, json_lines
from lifelong_jax.task import SPLITS, Reading, Task

_TASKS: dict[str, Any] = {"lamal": lamal_tasks, "cl_lstm": cl_lstm_tasks}
_ROWS_SHOWN = 3
_CHARACTERS_SHOWN = 300


def system_of(source: str) -> Literal["lamal", "cl_lstm"]:
    """Whose task this is. For files, their options tell, or else their format and field names."""
    parsed = Source.parse(source)
    if parsed.place in cl_lstm_tasks.BUILT_IN:
        return "cl_lstm"
    if parsed.place in lamal_tasks.BUILT_IN or parsed.place.startswith("tfds:"):
        return "lamal"
    built_in = lamal_tasks.BUILT_IN + cl_lstm_tasks.BUILT_IN
    with _unlogged():  # The task is read again.
        folder = find_folder(parsed, built_in, lamal_tasks.OPTIONS + cl_lstm_tasks.OPTIONS)
        if folder.options.keys() & lamal_tasks.OPTIONS:
            return "lamal"
        if folder.options.keys() & cl_lstm_tasks.OPTIONS:
            return "cl_lstm"
        (place, *_), *_ = folder.files.values()
        reader = UtteranceReader(folder.options)
        wanted = [
            (*ours, *theirs) for ours, theirs in zip(ExampleReader({}).wanted, reader.wanted, strict=True)
        ]
        opened = containers.open_any(place, wanted, folder.options, reader.plain)
        if opened is None or Path(str(place)).is_dir():
            return "cl_lstm" if opened else "lamal"
        first = [record for _, record in itertools.islice(opened.records, 20)]
        if not first:
            raise UserError(f"{place} has no rows.")
        return "cl_lstm" if opened.kind == "fastText" or any(map(_is_tagged, first)) else "lamal"


@contextmanager
def _unlogged() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def _is_tagged(record: Record) -> bool:
    """A text with a `label` suits both systems, and counts as LAMAL's unless the label is slots."""
    if record.get("answer") in ("accept", "reject", "ignore") and "question" not in record:
        return True
    if record.keys() & {"answer", "answers", "instruction", "messages"}:
        return False
    if shape := reading.shape_of(UtteranceReader.shapes, record):
        record = reading.converted(shape, record)[0]
    if record.keys() & {"tokens", "word", "words", "token", "intent", "intents", *utterances.SLOT_FIELDS}:
        return True
    text = record.get("text") or record.get("sentence")
    return any(UtteranceReader({}).holds_slots(text, record.get(name), False) for name in utterances.EITHER)


def list_tasks() -> None:
    rows = [
        (name, entry.system, *(entry.sizes.get(split) for split in SPLITS), entry.about, how)
        for name, entry in catalogue().items()
        for how in ["download" if entry.downloads else "data_dir only"]
    ]
    for system, tasks in _TASKS.items():
        for name in tasks.DEMO:
            rows.append((name, system, *_sizes(_load(name, "")), "model-written sample", "bundled"))
    print(tabulate(rows, ("task", "system", *SPLITS, "about", "from"), missingval="-"))
    print("\nSizes are those of the published files. `data show TASK` gives those that a run uses.")


def prepare(source: str, data_dir: str, system: str | None = None) -> None:
    """Reads every split, which downloads and builds the task if it has to."""
    print(_summary(_load(source, data_dir, system)))


def convert(source: str, data_dir: str, system: str | None = None) -> None:
    """Prints every row as it is read. Nothing is held out."""
    task = _load(source, data_dir, system, Reading.AS_GIVEN)
    for split in SPLITS:
        for rows in itertools.batched(task.rows(split), 4096, strict=False):
            fields = (
                {k: v for k, v in row._asdict().items() if v or k in ("context", "question")} for row in rows
            )
            print(json_lines(own | {"split": split} for own in fields), end="")


def show(source: str, data_dir: str, system: str | None = None) -> None:
    is_public = Source.parse(source).place in catalogue()
    task = _load(source, data_dir, system, Reading.TRAINING if is_public else Reading.AS_GIVEN)
    print(_summary(task), *task.read_as, sep="\n")
    if not task.test:
        print("It has no test rows, so a run holds some out.")
    if entry := catalogue().get(Source.parse(source).place):
        print(f"Credit: {entry.credit}")
    for split in filter(task.rows, SPLITS):
        print(f"\n{split}:")
        for row in task.rows(split)[:_ROWS_SHOWN]:
            fields = {field: _shortened(value) for field, value in row._asdict().items() if value}
            print(json.dumps(fields, ensure_ascii=False))


def _load(
    source: str, data_dir: str, system: str | None = None, rules: Reading = Reading.TRAINING
) -> Task[Any]:
    config = shared_defaults(system or system_of(source))
    config.data_dir = data_dir
    return _TASKS[config.system].load(source, config, SPLITS, rules)


def _sizes(task: Task[Any]) -> list[int]:
    return [len(task.rows(split)) for split in SPLITS]


def _summary(task: Task[Any]) -> str:
    sizes = ", ".join(f"{size} {split}" for size, split in zip(_sizes(task), SPLITS, strict=True))
    metric = f"; scored by {task.metric}" if task.metric else ""
    extent = "; the paper's rows" if task.complete else ""
    return f"{task.name}: {sizes}{metric}{extent}"


def _shortened(value: Any) -> Any:
    long = isinstance(value, str) and len(value) > _CHARACTERS_SHOWN
    return f"{value[:_CHARACTERS_SHOWN]}..." if long else value
