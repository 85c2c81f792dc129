"""What one `learn` did to each task's score, and the refusal of a model that has lost a task."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tabulate import tabulate

from lifelong_jax.errors import UserError
from lifelong_jax.estimates import AGREEMENT, Estimate, from_record
from lifelong_jax.learner import Contradiction
from lifelong_jax.storage.saved import Saved

logger = logging.getLogger(__name__)


class Change(NamedTuple):
    task: str
    metric: str
    before: float | None
    after: Estimate | None  # None where nothing could be measured.

    @property
    def is_loss(self) -> bool:
        """Over half of the score is gone, or a method that can tell finds no trace of the task."""
        return self.before is not None and (self.after is None or self.after.score < self.before / 2)


class TaskLost(UserError):
    """`learn` has left the earlier model in place. `table` shows the scores of the one that it gave up."""

    def __init__(self, message: str, table: str) -> None:
        super().__init__(message)
        self.table = table


def changes(saved: Saved) -> list[Change]:
    """Of every learned task, in a last stage that `learn` made. `train` records no scores before a stage."""
    stage, found = saved.stages[-1], []
    if "before" not in stage:
        return []
    after, agreement = (
        from_record(one, saved.data, saved.config["score_split"]) for one in (stage, stage[AGREEMENT])
    )
    for task in saved.learned:
        before: Mapping[str, Any] = stage["before"].get(task, {})
        if task in after:
            headline = (metric for metric in after[task] if "/" not in metric)
            found += [Change(task, metric, before.get(metric), after[task][metric]) for metric in headline]
        elif task in agreement:  # The earlier model agrees with itself.
            found.append(Change(task, AGREEMENT, 100.0, agreement[task].get(AGREEMENT)))
        else:
            found.append(Change(task, "", None, None))
    return found


def table(saved: Saved) -> str:
    """Each task's score before and after the last stage, or nothing if that was no `learn`."""
    found = changes(saved)
    if not found:
        return ""
    rows = [
        [
            task,
            metric or "no rows",
            before,
            *((after.score, after.interval_text, after.rows) if after else [None] * 3),
        ]
        for task, metric, before, after in found
    ]
    header = ["task", "metric", "before", "after", "95% interval", "rows"]
    text = tabulate(rows, header, floatfmt=".2f", missingval="-", disable_numparse=[0])
    if any(change.metric == AGREEMENT for change in found):
        text += "\nWhere a task has no rows to score, agreement is with the earlier model, on stand-ins."
    return text


def check(saved: Saved) -> None:
    """Raises TaskLost if the last stage cost an earlier task over half of its score."""
    new = saved.stages[-1]["name"]
    losses = {change.task: change for change in changes(saved) if change.is_loss and change.task != new}
    if losses:
        described = "; ".join(
            f"{task}'s {metric} fell from {before:.1f} to {after.score:.1f}"
            if after
            else f"{task} has no rows, and the model writes no samples to check it by"
            for task, metric, before, after in losses.values()
        )
        raise TaskLost(
            f"Learning {new} would lose an earlier task: {described}. The model is as it was. Check that "
            f"{new} does not contradict what was learned; if it corrects a task, see --replace and undo. To "
            "accept the loss, add --config.allow_forgetting.",
            table(saved),
        )


def check_contradictions(new: str, found: Iterable[Contradiction], allowed: bool) -> None:
    """Refuses a task that surely contradicts an earlier one, unless `allowed`, and warns of others."""
    for task, how, certain in sorted(found, key=lambda one: not one.certain):
        message = f"{new} {'contradicts' if certain else 'may contradict'} {task}: {how}."
        advice = f"If it corrects that task, learn it with --replace={task}."
        if certain and not allowed:
            raise UserError(
                f"{message} The model is as it was. {advice} To keep both, add --config.allow_forgetting."
            )
        logger.warning("%s %s", message, advice)
