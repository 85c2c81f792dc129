"""Which tasks are scored after a stage. Scoring all of them after each one takes quadratic time."""

import math

from lifelong_jax.scores import SHORT_STREAM

_ROUNDS = 10  # About how often a long stream scores every task that it has learned.


def scored_after(stage: int, stages: int, score_every: int) -> range:
    """The positions of the tasks to score, in a stream of one task a stage.

    A stage always scores its own task and the next, which backward and forward transfer need. The last
    stage scores every task.

    Args:
        stage: The index of the stage that has just been trained.
        stages: How many stages the stream has.
        score_every: 1 scores every task after every stage. N adds all earlier tasks after each Nth stage.
            0 chooses 1 for a short stream, and a tenth of the length for a long one.
    """
    every = score_every or (1 if stages <= SHORT_STREAM else math.ceil(stages / _ROUNDS))
    if every == 1:
        return range(stages)
    full_round = (stage + 1) % every == 0 or stage + 1 == stages
    return range(0 if full_round else stage, min(stage + 2, stages))
