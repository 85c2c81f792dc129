"""The score matrix, and the summaries derived from it."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from tabulate import tabulate

from lifelong_jax.estimates import Estimate, from_record, margin
from lifelong_jax.task import is_built_in

type Matrix = Sequence[Sequence[float | None]]  # [stage][task]; None where nothing was measured.

SHORT_STREAM = 20  # Up to this many tasks, the whole matrix is measured and shown.


def summarise(matrix: Matrix, untrained: Sequence[float | None] = ()) -> dict[str, float | None]:
    """Stage i taught task i; a joint run has one stage for all. A mean over no task is None.

    - average: the last stage's scores.
    - forgetting: a task's best score from its own stage to the last but one, minus its last.
    - backward transfer: a task's last score minus its score after its own stage.
    - forward transfer: a task's score just before its own stage, minus its score in `untrained`
      (Lopez-Paz and Ranzato 2017).
    """
    last = matrix[-1]
    forgetting, backward, forward = [], [], []
    for task, final in enumerate(last[: len(matrix) - 1]):
        own = matrix[task][task]
        if final is not None and own is not None:
            forgetting.append(max(_measured(row[task] for row in matrix[task:-1])) - final)
            backward.append(final - own)
    for task, start in enumerate(untrained[1 : len(matrix)], 1):
        if start is not None and (unlearned := matrix[task - 1][task]) is not None:
            forward.append(unlearned - start)
    return {
        "average": _mean(last),
        "forgetting": _mean(forgetting),
        "backward_transfer": _mean(backward),
        "forward_transfer": _mean(forward),
    }


def results(
    data: Sequence[Mapping[str, Any]], stages: Sequence[Mapping[str, Any]], split: str
) -> dict[str, Any]:
    """The content of `results.json`, from the tasks' descriptions and the stages that scored `split`."""
    tasks = [task["name"] for task in data]
    evaluated = [from_record(stage, data, split) for stage in stages]
    metrics = dict.fromkeys(metric for stage in evaluated for found in stage.values() for metric in found)
    content: dict[str, Any] = {"tasks": tasks, "stages": [stage["name"] for stage in stages]}
    for part, kind in enumerate(("scores", "standard_errors", "rows")):
        content[kind] = {
            metric: [
                [found[part] if (found := stage.get(task, {}).get(metric)) else None for task in tasks]
                for stage in evaluated
            ]
            for metric in metrics
        }
    untrained = stages[0].get("untrained", {}) if stages else {}
    content["untrained"] = {name: [untrained.get(task, {}).get(name) for task in tasks] for name in metrics}
    content["summary"] = {}
    for metric, matrix in content["scores"].items():
        content["summary"][metric] = summary = summarise(matrix, content["untrained"][metric])
        last = list(final(content, metric).values())
        if len(last) > 1 and not all(map(is_built_in, data)):
            summary["average_over_rows"] = fmean([one.score for one in last], [one.rows for one in last])
    if once := [task["name"] for task in data if task.get("scored_once")]:
        content["scored_once"] = once
    return content | {"seconds": [stage["seconds"] for stage in stages]}


def with_rows(content: Mapping[str, Any], data: Sequence[Mapping[str, Any]], split: str) -> dict[str, Any]:
    """A `results.json` without `rows`, made again from its scores. Its forward transfer was a raw score."""
    stages = [
        {"name": name, "seconds": seconds}
        | {
            kind: {
                task: {k: m[stage][column] for k, m in content[kind].items() if m[stage][column] is not None}
                for column, task in enumerate(content["tasks"])
            }
            for kind in ("scores", "standard_errors")
        }
        for stage, (name, seconds) in enumerate(zip(content["stages"], content["seconds"], strict=True))
    ]
    return results(data[: len(content["tasks"])], stages, split)


def final(content: Mapping[str, Any], metric: str) -> dict[str, Estimate]:
    """From `results.json`, each task's score after the last stage, if it has one."""
    if metric not in content["scores"]:
        return {}
    columns = (content[kind][metric][-1] for kind in ("scores", "standard_errors", "rows"))
    found = zip(content["tasks"], map(Estimate, *columns, strict=True), strict=True)
    return {task: estimate for task, estimate in found if estimate.score is not None}


def when_learned(content: Mapping[str, Any], metric: str) -> dict[str, float | None]:
    """From `results.json`, each learned task's score after its own stage. A joint run has none."""
    pairs = enumerate(zip(content["tasks"], content["stages"], strict=False))
    return {task: content["scores"][metric][n][n] for n, (task, stage) in pairs if task == stage}


def table(content: Mapping[str, Any]) -> str:
    """`results.json` as text. Metrics named `metric/detail` stay in the file."""
    blocks = []
    for metric in [metric for metric in content["scores"] if "/" not in metric]:
        last, tasks, matrix = final(content, metric), content["tasks"], content["scores"][metric]
        lines = dict(zip((f"after {stage}" for stage in content["stages"]), matrix, strict=True))
        if len(tasks) > SHORT_STREAM:
            lines = {"when learned": [*map(when_learned(content, metric).get, tasks)], "now": matrix[-1]}
        rows: list[Sequence[Any]] = [
            [metric, *tasks],
            *(
                [name, *(None if score is None else f"{score:.2f}" for score in row)]
                for name, row in lines.items()
            ),
            ["its 95% interval", *(last[task].interval_text if task in last else None for task in tasks)],
            ["rows", *(last[task].rows if task in last else None for task in tasks)],
        ]
        if len(tasks) > SHORT_STREAM:  # A task to a line.
            rows = list(zip(*rows, strict=True))
        margins = {"average": margin([*last.values()]), "average_over_rows": margin([*last.values()], True)}
        summary = ", ".join(
            f"{name.replace('_', ' ')} {value:z.2f}"
            + (f" ± {margins[name]:.2f}" if margins.get(name) else "")
            for name, value in sorted(content["summary"][metric].items(), key=lambda p: p[0] not in margins)
            if value is not None
        )
        alignments = ["left", *["right"] * (len(rows[0]) - 1)]
        grid = tabulate(rows, "firstrow", missingval="-", disable_numparse=True, colalign=alignments)
        blocks.append(f"{grid}\n{summary}")
        blocks[-1] = blocks[-1].rstrip()
    if once := content.get("scored_once"):
        blocks.append(scored_once_note(once))
    return "\n\n".join(blocks)


def scored_once_note(tasks: Sequence[str]) -> str:
    names = ", ".join(tasks) if len(tasks) <= 5 else f"{len(tasks)} tasks"
    return (
        f"Scored once, on held-out rows that were then learned too: {names}. "
        "A task that has a test file is scored after every stage."
    )


def _measured(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Iterable[float | None]) -> float | None:
    measured = _measured(values)
    return fmean(measured) if measured else None
