"""The `data` commands: list the built-in tasks, fetch one, look at any."""

import json
from pathlib import Path
from typing import Any, Literal

from tabulate import tabulate

from cl_lstm_jax import tasks as cl_lstm_tasks
from cl_lstm_jax.tasks.formats import COLUMNS, has_fields
from lamal_jax import tasks as lamal_tasks
from lifelong_jax.config import shared_defaults
from lifelong_jax.files.catalogue import catalogue
from lifelong_jax.files.sources import Source, find_folder
from lifelong_jax.files.tables import field_names
from lifelong_jax.task import SPLITS, Task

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
    folder = find_folder(parsed, built_in, lamal_tasks.OPTIONS + cl_lstm_tasks.OPTIONS)
    if folder.options.keys() & lamal_tasks.OPTIONS:
        return "lamal"
    tagged = folder.options.keys() & cl_lstm_tasks.OPTIONS or _holds_utterances(
        min(Path(str(file)) for file in folder.files.values())
    )
    return "cl_lstm" if tagged else "lamal"


def _holds_utterances(path: Path) -> bool:
    if path.is_dir() or not has_fields(path):
        return True
    names = field_names(path)
    return bool(names & {"tokens", "intent", *COLUMNS["tags"]}) and not names & {"answer", "answers"}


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


def prepare(source: str, data_dir: str) -> None:
    """Reads every split, which downloads and builds the task if it has to."""
    print(_summary(_load(source, data_dir)))


def show(source: str, data_dir: str) -> None:
    task = _load(source, data_dir)
    print(_summary(task))
    if entry := catalogue().get(Source.parse(source).place):
        print(f"Credit: {entry.credit}")
    for split in filter(task.rows, SPLITS):
        print(f"\n{split}:")
        for row in task.rows(split)[:_ROWS_SHOWN]:
            fields = {field: _shortened(value) for field, value in row._asdict().items() if value}
            print(json.dumps(fields, ensure_ascii=False))


def _load(source: str, data_dir: str) -> Task[Any]:
    system = system_of(source)
    config = shared_defaults(system)
    config.data_dir = data_dir
    return _TASKS[system].load(source, config)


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
