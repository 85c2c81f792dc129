"""A-GEM (Chaudhry et al. 2019): fine-tuning whose updates may not raise the loss on stored rows.

Each update also takes the gradient of one batch of the earlier tasks' stored rows. Where the two conflict,
the conflicting part is removed from the new task's gradient. The stored rows are never trained on.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lamal_jax.learner import LamalLearner, LamalMethod
from lamal_jax.replay.memory import StoredRows, store_rows
from lamal_jax.training.packing import Packed
from lamal_jax.training.step import Training, Update
from lifelong_jax.learner import Batch, LazyBatches, Lesson, Stage
from lifelong_jax.state import State, Tree
from lifelong_jax.step import Metrics
from lifelong_jax.training.projection import project


class ConstrainedUpdate(NamedTuple):
    """An `Update`, and a batch of stored rows."""

    pieces: Packed
    rate: Any
    seed: Any
    reference: Packed


class ProjectedTraining(Training):
    def gradients(self, params: Tree, base: Tree, update: Any) -> tuple[Tree, Metrics]:
        grads, metrics = super().gradients(params, base, update)
        if not isinstance(update, ConstrainedUpdate):  # The first task.
            return grads, metrics
        reference, stored = super().gradients(
            params, base, Update(update.reference, update.rate, ~update.seed)
        )
        return project(grads, reference), metrics | {"reference_loss": stored["loss"]}


class AGemLearner(LamalLearner):
    training = ProjectedTraining

    def lesson(self, state: State, stage: Stage) -> Lesson:
        plain, stored, model = super().lesson(state, stage), state.get(StoredRows), self.model(state)
        if stored is None:
            return plain
        encoded, _ = model.form.encode([row for rows in stored.by_task() for row in rows])
        corpus = model.form.corpus(encoded, model.vocabulary.gen)
        # In one shape, since each pair of shapes is a program.
        packer = self.packer(
            state, corpus, functools.partial(stage.rng, "reference"), compile_tokens=math.inf
        )

        def batches(epoch: int) -> Sequence[Batch]:
            new, old = plain.batches(epoch), packer.epoch(epoch)

            def batch(index: int) -> Batch:
                (pieces, rate, seed), examples = new[index]
                return Batch(ConstrainedUpdate(pieces, rate, seed, old[index % len(old)].arrays), examples)

            return LazyBatches(len(new), batch)

        return replace(plain, batches=batches)


METHOD = LamalMethod(consolidate=store_rows, learner=AGemLearner, baseline=True)
