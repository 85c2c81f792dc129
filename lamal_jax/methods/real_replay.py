"""LAMAL_REAL: LAMAL with stored rows in place of pseudo samples."""

from lamal_jax.learner import LamalLearner, LamalMethod, with_replay
from lamal_jax.replay.memory import StoredRows, with_stored_rows
from lamal_jax.replay.samples import share_size
from lifelong_jax.learner import Stage
from lifelong_jax.state import State


def recall(learner: LamalLearner, state: State, stage: Stage) -> State:
    """Mixes γ stored rows for each new one into the stage, repeating them if there are too few."""
    if not (stage.index and learner.config.gamma):
        return state
    count, groups = share_size(learner.config, learner.config.gamma, stage, stage.index), []
    for task, rows in enumerate(state[StoredRows].by_task()):
        order = stage.rng("recall", task).permutation(len(rows))
        examples = [rows[order[draw % len(rows)]] for draw in range(count)]
        groups.append((learner.opening(state, task), learner.model(state).form.encode(examples)[0]))
    return with_replay(state, groups)


def store(learner: LamalLearner, state: State, stage: Stage) -> State:
    return with_stored_rows(state, stage, learner.config.memory_size)


METHOD = LamalMethod(prepare=recall, consolidate=store, baseline=True, lm_loss=True)
