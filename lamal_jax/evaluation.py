"""A task's score from a model's answers."""

from collections.abc import Sequence

from lamal_jax import metrics
from lamal_jax.tasks import Example
from lifelong_jax.estimates import Estimate


def estimate(metric: str, answers: Sequence[str], rows: Sequence[Example]) -> Estimate:
    return Estimate.of(metrics.score(metric, answers, rows), groups=[row.group for row in rows])
