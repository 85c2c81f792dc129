"""LAMAL_REAL: LAMAL with stored rows in place of pseudo samples."""

from lamal_jax.learner import LamalLearner, LamalMethod, with_replay
from lamal_jax.model import Description
from lamal_jax.replay.memory import StoredRows, store_rows
from lamal_jax.replay.samples import share_sizes
from lifelong_jax.learner import Stage
from lifelong_jax.state import State


def recall(learner: LamalLearner, state: State, stage: Stage) -> State:
    """Mixes γ stored rows for each new one into the stage, repeating them if there are too few."""
    if not (stage.index and learner.config.gamma):
        return state
    counts, groups = share_sizes(learner.config, learner.config.gamma, stage, state[Description].tasks), []
    for task, (rows, count) in enumerate(zip(state[StoredRows].by_task(), counts, strict=True)):
        order = stage.rng("recall", task).permutation(len(rows))
        examples = [rows[order[draw % len(rows)]] for draw in range(count)]
        groups.append((learner.opening(state, task), learner.model(state).form.encode(examples)[0]))
    return with_replay(state, groups)


METHOD = LamalMethod(prepare=recall, consolidate=store_rows, baseline=True, lm_loss=True)
