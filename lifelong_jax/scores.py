"""The score matrix, and the summaries derived from it."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from tabulate import tabulate

type Matrix = Sequence[Sequence[float | None]]  # [stage][task]; None where nothing was measured.


def summarise(matrix: Matrix) -> dict[str, float | None]:
    """Stage i taught task i; a joint run has one stage for all. A mean over no task is None.

    - average: the last stage's scores.
    - forgetting: a task's best score from its own stage to the last but one, minus its last.
    - backward transfer: a task's last score minus its score after its own stage.
    - forward transfer: a task's score just before its own stage.
    """
    last = matrix[-1]
    forgetting, backward = [], []
    for task, final in enumerate(last[: len(matrix) - 1]):
        own = matrix[task][task]
        if final is not None and own is not None:
            forgetting.append(max(_measured(row[task] for row in matrix[task:-1])) - final)
            backward.append(final - own)
    return {
        "average": _mean(last),
        "forgetting": _mean(forgetting),
        "backward_transfer": _mean(backward),
        "forward_transfer": _mean(matrix[task - 1][task] for task in range(1, len(matrix))),
    }


def results(data: Sequence[Mapping[str, Any]], stages: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The content of `results.json`, from the tasks' descriptions and the finished stages."""
    tasks = [task["name"] for task in data]

    def matrices(kind: str) -> dict[str, Matrix]:
        metrics = dict.fromkeys(name for stage in stages for found in stage[kind].values() for name in found)
        return {
            metric: [[stage[kind].get(task, {}).get(metric) for task in tasks] for stage in stages]
            for metric in metrics
        }

    scores = matrices("scores")
    return {
        "tasks": tasks,
        "stages": [stage["name"] for stage in stages],
        "scores": scores,
        "standard_errors": matrices("standard_errors"),
        "summary": {metric: summarise(matrix) for metric, matrix in scores.items()},
        "seconds": [stage["seconds"] for stage in stages],
    }


def table(content: Mapping[str, Any]) -> str:
    """`results.json` as text. Metrics named `metric/detail` stay in the file."""
    blocks = []
    for metric, matrix in content["scores"].items():
        if "/" not in metric:
            rows = [[f"after {stage}", *row] for stage, row in zip(content["stages"], matrix, strict=True)]
            summary = ", ".join(
                f"{name.replace('_', ' ')} {value:.2f}"
                for name, value in content["summary"][metric].items()
                if value is not None
            )
            grid = tabulate(rows, [metric, *content["tasks"]], floatfmt=".2f", missingval="-")
            blocks.append(f"{grid}\n{summary}")
    return "\n\n".join(blocks)


def bootstrap_error(scores: Sequence[float], groups: Sequence[str], resamples: int = 1000) -> float:
    """The standard error of the mean score. Rows with the same non-empty group are drawn together."""
    units: dict[str | int, int] = {}
    unit_N = [units.setdefault(group or row, len(units)) for row, group in enumerate(groups)]
    total_U, size_U = np.bincount(unit_N, scores), np.bincount(unit_N)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(units), size=len(units)) for _ in range(resamples))
    return float(np.std([total_U[drawn].sum() / size_U[drawn].sum() for drawn in draws]))


def _measured(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Iterable[float | None]) -> float | None:
    measured = _measured(values)
    return fmean(measured) if measured else None
