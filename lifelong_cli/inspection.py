"""What `evaluate` and `info` say of a model, as JSON values."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lifelong_jax import judgement
from lifelong_jax.backbones.huggingface import BASES
from lifelong_jax.errors import UserError
from lifelong_jax.estimates import Evaluation
from lifelong_jax.files.text import json_lines
from lifelong_jax.judgement import Judged
from lifelong_jax.learner import Learner
from lifelong_jax.names import Names
from lifelong_jax.state import State
from lifelong_jax.storage import checkpoints
from lifelong_jax.storage.run_folder import RunFolder, write_whole
from lifelong_jax.storage.saved import Saved


def summary(
    found: Mapping[str, Evaluation], rows: Mapping[str, int | None]
) -> dict[str, dict[str, Any] | None]:
    """`Model.evaluate`'s result, from each scored task's evaluation and every task's count of rows."""
    tallies, tasks = judgement.tallies(found), dict[str, dict[str, Any] | None].fromkeys(rows)
    pooled = {
        kind: judgement.label_scores(tallies.values(), kind) for kind in judgement.kinds(tallies.values())
    }
    for task, scores in found.items():
        own: dict[str, Any] = {metric: one.score for metric, one in scores.items()} | {"rows": rows[task]}
        own["intervals"] = {metric: list(one.interval or ()) for metric, one in scores.items()}
        for kind in tallies.get(task, ()):
            own[kind] = {
                label: one._replace(precision=pooled[kind][label].precision)._asdict()
                for label, one in judgement.label_scores([tallies[task]], kind).items()
                if one.support or not pooled[kind][label].support
            }
        tasks[task] = own | ({"confusions": judgement.confusions([tallies[task]])} if task in tallies else {})
    return tasks


def check_errors_file(file: Path) -> None:
    """Refuses to overwrite anything but an earlier file of errors. A slip could name a file of data."""
    if file.is_dir():
        raise UserError(f"{file} is a folder. Name a file for the errors, such as errors.jsonl.")
    if file.exists() and file.stat().st_size:
        with file.open("rb") as opened:
            if opened.read(9) != b'{"task": ' or b'"predicted": ' not in opened.readline():
                raise UserError(f"{file} holds something other than errors. Move it, or name another file.")


def write_errors(found: Mapping[str, Evaluation], file: Path) -> None:
    rows = (
        {"task": task} | row for task, one in found.items() if isinstance(one, Judged) for row in one.errors()
    )
    write_whole(file, json_lines(rows))


def info(learner: Learner, state: State, saved: Saved | None, folder: Path) -> dict[str, Any]:
    names, labels = Names.of(state), learner.labels(state)
    if "intents" in labels:
        rows: dict[str, Any] = {}
        for intent, count in labels["intents"].items():
            if name := names.shown(intent):
                rows[name] = count and rows.get(name, 0) + count
        labels["intents"] = rows
    found = {
        "system": learner.config.system,
        "method": learner.config.method,
        "pretrained": {base.field: asdict(base) for base in filter(None, map(state.get, BASES))},
        **{kind: dict(sorted(own.items())) for kind, own in labels.items()},
        "renamed": dict(names.present),
        "dropped": list(names.dropped),
        "bytes": _size([folder]),
        "stored_text": [one.stored_text for one in state.records.values() if hasattr(one, "stored_text")],
    }
    return found | (_of_run(saved, RunFolder(folder)) if saved else {})


def _of_run(saved: Saved, folder: RunFolder) -> dict[str, Any]:
    from lifelong_jax.stream import corrections

    tasks = [
        {
            "id": task["id"],
            "name": task["name"],
            "learned": task["name"] in saved.learned,
            "rows": task["sizes"],
        }
        | {"bytes": _size(folder.parts.glob(f"task-{task['id']}-*"))}
        for task in saved.data
    ]
    undo = None
    if (number := corrections.undoable(saved, folder)) is not None:
        newest, *older = checkpoints.records(folder.finished)
        before = older[0] if older else {}
        own = (folder.parts / name for name in {*before.get("parts", ())} - {*newest.get("parts", ())})
        undo = {
            "step": saved.history[-1],
            "tasks": [name for stage in before.get("stages", ()) for name in stage["tasks"]],
            "bytes": _size([folder.finished / str(number), *own]),
        }
    return {"tasks": tasks, "history": list(saved.history), "undo": undo}


def _size(paths: Iterable[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())
