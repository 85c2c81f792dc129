"""A task's score from a model's answers."""

from collections.abc import Sequence
from statistics import fmean

from lamal_jax import metrics
from lamal_jax.tasks import Example
from lifelong_jax.learner import Evaluation
from lifelong_jax.scores import bootstrap_error
from lifelong_jax.task import Task


def evaluate_answers(
    task: Task[Example], rows: Sequence[Example], answers: Sequence[str], name: str = "score"
) -> Evaluation:
    scores = metrics.score(task.metric, answers, rows)
    return Evaluation({name: fmean(scores)}, {name: bootstrap_error(scores, [row.group for row in rows])})
