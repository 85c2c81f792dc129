"""A-GEM (Chaudhry et al. 2019): fine-tuning whose updates may not raise the loss on the exemplars.

Each update also takes the gradient of one batch of exemplars. Where the two conflict, the conflicting part
is removed from the new task's gradient. The exemplars are not replayed.
"""

import math
from dataclasses import replace

import jax
import numpy as np

from cl_lstm_jax.learner import TaggerLearner
from cl_lstm_jax.network.training import Inputs, Training
from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.text.lanes import arrange, pack
from cl_lstm_jax.text.lexicon import Lexicon
from lifelong_jax.learner import Lesson, Method, Stage
from lifelong_jax.state import State, Tree
from lifelong_jax.training.packing import deal
from lifelong_jax.training.projection import project


class ProjectedTraining(Training):
    def gradients(self, params: Tree, inputs: Inputs) -> tuple[jax.Array, Tree]:
        loss, grads = super().gradients(params, inputs)
        if not inputs.method:  # There are no exemplars yet.
            return loss, grads
        # Every device takes the whole batch, and the loss divides by their number.
        packed = jax.tree.map(lambda array: array[inputs.state.step % len(array)], inputs.method)

        def reference_loss(network: Tree) -> jax.Array:
            """The exemplars' words are frozen, so only the network can raise it."""
            return self.loss(inputs.state.params | {"network": network}, inputs._replace(packed=packed))

        return loss, grads | {
            "network": project(grads["network"], jax.grad(reference_loss)(params["network"]))
        }


class AGemLearner(TaggerLearner):
    training = ProjectedTraining

    def replayed(self, state: State) -> list[Utterance]:
        return []

    def lesson(self, state: State, stage: Stage) -> Lesson | None:
        """The plain lesson, whose constants also hold batches of exemplars for the updates in turn."""
        plain, kept = super().lesson(state, stage), super().replayed(state)
        if not (plain and kept):
            return plain
        rows, batches = state[Lexicon].encode(kept), math.ceil(len(kept) / self.config.batch_size)
        members_UB = deal(stage.rng("reference").permutation(len(kept)), rows.lengths_B, batches)
        lanes = max(1, int(rows.lengths_B.sum() / batches // np.max(rows.lengths_B)))
        reference = pack(rows, arrange(members_UB, rows.lengths_B, lanes))
        return replace(plain, constants=plain.constants._replace(method=reference))


METHOD = Method(learner=AGemLearner, baseline=True)
