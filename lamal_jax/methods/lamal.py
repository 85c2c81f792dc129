"""LAMAL (Sun, Ho and Lee 2019): the model writes examples of earlier tasks, and replays them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lamal_jax.learner import LamalLearner, LamalMethod, with_replay
from lamal_jax.model import Description
from lamal_jax.replay import samples
from lamal_jax.replay.generator import Generator, Share
from lamal_jax.replay.profiles import Profile, Profiles
from lifelong_jax.errors import UserError, unknown
from lifelong_jax.estimates import Evaluation
from lifelong_jax.learner import Stage
from lifelong_jax.state import State


class SamplingLearner(LamalLearner):
    """Adds what the `sample` command needs."""

    memory = Profiles

    def sample(self, state: State, task: str | None, count: int, seed: int) -> list[dict[str, Any]]:
        """Up to `count` pseudo samples of the named task, or of each, made as replay makes them."""
        names = [learned.name for learned in state[Description].tasks]
        if task is not None and task not in names:
            raise unknown("task", task, names)
        if task is not None and not self.config.task_tokens:
            raise UserError("This run has no task tokens, so its samples cannot be asked for by task.")
        chosen = [number for number, name in enumerate(names) if task in (None, name)]
        shares = [Share(number, count) for number in (chosen if self.config.task_tokens else [None])]
        generator = Generator(self.model(state), state, self.config, np.random.default_rng(abs(seed)))
        generator.fill(shares, self.config.checked_replay)
        return [generator.readable(share, sample) for share in shares for sample in share.kept]


def generate(learner: LamalLearner, state: State, stage: Stage) -> State:
    """Mixes pseudo samples of the earlier tasks into the stage."""
    if not (stage.index and learner.config.gamma):
        return state
    return with_replay(state, samples.pseudo_samples(learner.model(state), state, stage, learner.config))


def profile(learner: LamalLearner, state: State, stage: Stage) -> State:
    """Keeps the task's hashed counts, by which its samples will be screened."""
    earlier = state.get(Profiles) or Profiles()
    return state.with_records(earlier.with_task(stage.tasks[0].id, Profile.of(learner.corpus(state, stage))))


def agreement(
    learner: LamalLearner, before: State, after: State, stage: Stage, metrics: Mapping[str, str]
) -> dict[str, Evaluation]:
    return samples.agreement(learner.model(before), before, after, stage, learner.config, metrics)


METHOD = LamalMethod(
    prepare=generate, consolidate=profile, learner=SamplingLearner, agreement=agreement, lm_loss=True
)
