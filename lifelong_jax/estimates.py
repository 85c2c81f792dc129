"""A score with its uncertainty and the number of rows behind it."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

AGREEMENT = "agreement"  # The metric that stands in where a task's rows are gone: see stream/forgetting.py.
_Z95 = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """A score from 0 to 100, measured on some rows."""

    score: float
    standard_error: float | None  # None where the run did not record one.
    rows: int

    @classmethod
    def of(cls, totals: Sequence[float], sizes: Sequence[float] = (), groups: Sequence[str] = ()) -> Estimate:
        """The sum of the rows' `totals` over the sum of their `sizes`, which are 1 unless given.

        Rows with the same non-empty group, such as a dialogue's turns, count as one draw.
        """
        units: dict[str | int, int] = {}
        unit_N = [
            units.setdefault(key or row, len(units)) for row, key in enumerate(groups or [""] * len(totals))
        ]
        total_U, size_U = np.bincount(unit_N, totals), np.bincount(unit_N, sizes or None)
        size = max(float(size_U.sum()), 1)
        score = math.fsum(totals) / size
        return cls(score, float(np.linalg.norm(total_U - score * size_U)) / size, len(totals))

    def _smoothed(self) -> tuple[float, float] | None:
        """The score and its error with two right rows and two wrong ones added (Agresti and Coull 1998).

        Without them, three rows that are all right would leave no doubt.
        """
        if self.standard_error is None:
            return None
        centre = (self.rows * self.score + 200) / (self.rows + 4)
        squares = (self.rows * self.standard_error) ** 2 + self.rows * (self.score - centre) ** 2
        return centre, math.sqrt(squares + 2 * centre**2 + 2 * (100 - centre) ** 2) / (self.rows + 4)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Where the score on endless rows of the same kind lies, with 95% confidence."""
        if (smoothed := self._smoothed()) is None:
            return None
        centre, error = smoothed
        return max(centre - _Z95 * error, 0.0), min(centre + _Z95 * error, 100.0)

    @property
    def interval_text(self) -> str | None:
        return self.interval and "{:.1f} to {:.1f}".format(*self.interval)


def margin(estimates: Sequence[Estimate], over_rows: bool = False) -> float | None:
    """Half the width of their average's 95% interval. Tasks have separate rows, so their variances add."""
    errors = [smoothed[1] for estimate in estimates if (smoothed := estimate._smoothed())]
    if not errors or len(errors) < len(estimates):
        return None
    weights = [estimate.rows if over_rows else 1 for estimate in estimates]
    return _Z95 * math.hypot(*np.multiply(weights, errors)) / sum(weights)


type Evaluation = dict[str, Estimate]  # By metric. One that does not apply to the task is left out.


def to_record(evaluations: Mapping[str, Evaluation]) -> dict[str, Any]:
    """Evaluations by task, as a stage's outcome holds them."""
    return {
        kind: {task: {name: one[part] for name, one in found.items()} for task, found in evaluations.items()}
        for part, kind in enumerate(("scores", "standard_errors", "rows"))
    }


def from_record(
    record: Mapping[str, Any], data: Sequence[Mapping[str, Any]], split: str
) -> dict[str, Evaluation]:
    """The reverse of `to_record`. Where no rows were counted, a score is of the task's whole split."""
    sizes = {task["name"]: task["sizes"][split] for task in data}
    return {
        task: {
            metric: Estimate(
                score,
                record["standard_errors"].get(task, {}).get(metric),
                record["rows"][task][metric] if "rows" in record else sizes[task],
            )
            for metric, score in found.items()
        }
        for task, found in record["scores"].items()
    }
