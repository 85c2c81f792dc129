"""LAMAL and its baselines. MbPA++ has its own model, in `mbpa/`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from lamal_jax import importance, replay
from lamal_jax.formats import Encoded
from lamal_jax.model import LanguageModel
from lamal_jax.profiles import Profile
from lamal_jax.tasks import Example
from lifelong_jax import consolidation
from lifelong_jax.estimates import Evaluation
from lifelong_jax.learner import Method, Stage, State
from lifelong_jax.step import Tree

if TYPE_CHECKING:
    from lamal_jax.learner import LamalLearner


@dataclass(frozen=True)
class LamalMethod(Method):
    lm_loss: bool = False  # Whether it also trains the LM format.


def with_replay(state: State, groups: Iterable[tuple[int, list[Encoded]]]) -> State:
    """Mixes groups of (opening token, examples) into the coming stage. They are dropped when it ends."""
    return state.with_facts(replay=list(groups))


def _generate(learner: LamalLearner, state: State, stage: Stage) -> State:
    if not (stage.index and learner.config.gamma):
        return state
    return with_replay(state, replay.pseudo_samples(learner.model(state), state, stage, learner.config))


def _profile(learner: LamalLearner, state: State, stage: Stage) -> State:
    profile = Profile.of(learner.corpus(state, stage))
    return state.with_arrays(
        profiles={**state.arrays.get("profiles", {}), str(stage.index): profile._asdict()}
    )


def _agreement(
    learner: LamalLearner, before: State, after: State, stage: Stage, metrics: Mapping[str, str]
) -> dict[str, Evaluation]:
    return replay.agreement(learner.model(before), before, after, stage, learner.config, metrics)


def _recall(learner: LamalLearner, state: State, stage: Stage) -> State:
    """LAMAL_REAL: stored rows in place of pseudo samples, repeated if the memory has too few."""
    if not (stage.index and learner.config.gamma):
        return state
    count = replay.share_size(learner.config, learner.config.gamma, stage, stage.index)
    groups = []
    for task, rows in enumerate(state.facts["memory"]):
        order = stage.rng("recall", task).permutation(len(rows))
        examples = [Example(*rows[order[draw % len(rows)]]) for draw in range(count)]
        groups.append((learner.opening(state, task), learner.model(state).form.encode(examples)[0]))
    return with_replay(state, groups)


def _store(learner: LamalLearner, state: State, stage: Stage) -> State:
    rows = _some_rows(stage, learner.config.memory_size)
    kept = [[row.context, row.question, row.answers[:1]] for row in rows]
    return state.with_facts(memory=[*state.facts.get("memory", []), kept])


def _anchoring(
    objective: Callable[[LanguageModel], importance.Objective],
    measure: Callable[[jax.Array], jax.Array],
    strength: float,
) -> LamalMethod:
    """`strength` suits the scale of these importances; `penalty_strength` multiplies it."""

    def penalty(params: Tree, arrays: Tree, config: ConfigDict) -> jax.Array:
        return strength * consolidation.penalty(params, arrays, config)

    def consolidate(learner: LamalLearner, state: State, stage: Stage) -> State:
        model = learner.model(state)
        encoded, _ = model.form.encode(_some_rows(stage, learner.config.importance_examples))
        batches = importance.one_by_one(model.form.corpus(encoded, model.vocabulary.gen), model)
        measured = consolidation.importance(objective(model), measure, state.params, batches, learner.devices)
        return consolidation.anchor(state, measured)

    return LamalMethod(penalty=penalty, consolidate=consolidate, baseline=True)


def _some_rows(stage: Stage, count: int) -> list[Example]:
    (task,) = stage.tasks
    chosen = stage.rng("some rows").permutation(len(task.train))[:count]
    return [task.train[index] for index in chosen.tolist()]


METHODS: dict[str, Method] = {
    "lamal": LamalMethod(prepare=_generate, consolidate=_profile, agreement=_agreement, lm_loss=True),
    "real_replay": LamalMethod(prepare=_recall, consolidate=_store, lm_loss=True, baseline=True),
    "finetune": LamalMethod(baseline=True),
    "multitask": LamalMethod(joint=True),
    "ewc": _anchoring(importance.log_likelihood, jnp.square, strength=1e4),
    "mas": _anchoring(importance.output_norm, jnp.abs, strength=0.3),
    "mbpa": Method(baseline=True),
}
