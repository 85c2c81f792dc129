"""Whether a new task gives an earlier one's texts other labels. The tasks' sums are enough to tell.

Axes: F features.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lifelong_jax.learner import Contradiction
from lifelong_jax.routing.router import Router
from lifelong_jax.routing.statistics import Statistics

# From a class's name to what was asked, and the label that was the answer. None for a class with no label.
type Meaning = Callable[[str], tuple[str, str] | None]

_STEADY_ROWS = 5


class _Sum(NamedTuple):
    rows: int
    total_F: np.ndarray

    @property
    def mean_F(self) -> np.ndarray:
        return self.total_F / self.rows


def _sums(task: Statistics, meaning: Meaning) -> dict[str, dict[str, _Sum]]:
    """By what was asked, and then by label."""
    found: dict[str, dict[str, _Sum]] = defaultdict(dict)
    for name, rows, mean_F in zip(
        task.labels, task.counts_C.tolist(), task.means_CF.astype(float), strict=True
    ):
        if name and (meant := meaning(name)):
            had = found[meant[0]].get(meant[1], _Sum(0, 0 * mean_F))
            found[meant[0]][meant[1]] = _Sum(had.rows + rows, had.total_F + rows * mean_F)
    return found


def _square(vector_F: np.ndarray) -> float:
    return float(vector_F @ vector_F)


def find(before: Router, after: Router, meaning: Meaning) -> Iterator[Contradiction]:
    """Of the tasks that were there `before`, by the one that was added last."""
    new = after.tasks[-1].value
    earlier = {part.value.task: _sums(part.value, meaning) for part in before.tasks}
    for asked, labels in _sums(new, meaning).items():
        rivals = {task: sums[asked] for task, sums in earlier.items() if asked in sums}
        for task, theirs in rivals.items():
            if _is_relabelled(labels, theirs, new.spread):
                yield Contradiction(task, "it has the same texts, with other labels", True)
        yield from _swaps(labels, rivals)


def _is_relabelled(ours: dict[str, _Sum], theirs: dict[str, _Sum], spread: float) -> bool:
    """Whether all rows together are far more alike than two draws would be, and yet some have changed class.

    A row that changes class moves two classes' sums, and leaves their total alone.
    """
    whole, other = (
        _Sum(sum(one.rows for one in sums), np.sum([one.total_F for one in sums], axis=0))
        for sums in (ours.values(), theirs.values())
    )
    by_chance = spread * (1 / whole.rows + 1 / other.rows)
    if _square(whole.mean_F - other.mean_F) > 0.25 * by_chance + 1e-6:
        return False
    nothing = _Sum(0, 0 * whole.total_F)
    moves = [
        ours.get(label, nothing).total_F - theirs.get(label, nothing).total_F for label in {*ours, *theirs}
    ]
    return sum(map(_square, moves)) - _square(whole.total_F - other.total_F) > max(spread, 1e-3)


def _swaps(ours: dict[str, _Sum], rivals: dict[str, dict[str, _Sum]]) -> Iterator[Contradiction]:
    """Known labels whose new rows are much nearer to another label's earlier rows than to their own."""
    for label, own in ours.items():
        if own.rows >= _STEADY_ROWS and any(label in sums for sums in rivals.values()):
            distances = sorted(
                (_square(own.mean_F - one.mean_F), other, task)
                for task, sums in rivals.items()
                for other, one in sums.items()
            )
            nearest, other, task = distances[0]
            if nearest < 0.5 * next(distance for distance, name, _ in distances if name == label):
                yield Contradiction(
                    task, f"its rows of {label!r} are like that task's rows of {other!r}", False
                )
