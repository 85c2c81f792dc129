"""LwF (Li and Hoiem 2016): fine-tuning that also distils the previous model, on the labels that it had."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from cl_lstm_jax.learner import TaggerLearner
from cl_lstm_jax.network.training import Inputs, Training
from cl_lstm_jax.text.lexicon import NO_LABEL, UNKNOWN
from lifelong_jax.learner import Method, Stage
from lifelong_jax.state import State, Tree, record

TEMPERATURE = 2.0  # As in the paper.


@record("cl_lstm.teacher")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Teacher:
    network: Tree  # The weights after the previous task. Its embeddings are the student's frozen ones.


def distillation(logits_XC: jax.Array, teacher_XC: jax.Array, labels_X: jax.Array) -> jax.Array:
    """The summed divergence from the teacher's softened answers, at the places that have a label."""
    student_XC = jax.nn.log_softmax(logits_XC[..., : teacher_XC.shape[-1]] / TEMPERATURE)
    divergence_X = optax.losses.kl_divergence_with_log_targets(
        student_XC, jax.nn.log_softmax(teacher_XC / TEMPERATURE)
    )
    return TEMPERATURE**2 * jnp.sum(divergence_X, where=labels_X != NO_LABEL)


class DistilledTraining(Training):
    def gradients(self, params: Tree, inputs: Inputs) -> tuple[jax.Array, Tree]:
        if inputs.method is None:  # The first task.
            return super().gradients(params, inputs)
        network, packed = inputs.method.network, inputs.packed
        tags, intents = (len(network[head]["bias"]) for head in ("slot_head", "intent_head"))
        known_W = jnp.where(inputs.rows_W < self.frozen_words, inputs.rows_W, UNKNOWN)
        x_TRE = inputs.state.params["embedding"][known_W][packed.features_TRF].sum(2)
        taught = self.tagger.clone(tags=tags, intents=intents).logits(network, x_TRE, packed)

        def distilled(head: int, logits_XC: jax.Array, labels_X: jax.Array) -> jax.Array:
            return self.config.distillation_weight * distillation(logits_XC, taught[head], labels_X)

        return jax.value_and_grad(self.loss)(params, inputs, distilled)


class LwfLearner(TaggerLearner):
    training = DistilledTraining


def keep_teacher(learner: TaggerLearner, state: State, stage: Stage) -> State:
    return state.with_records(Teacher(state.params["network"]))


METHOD = Method(
    consolidate=keep_teacher, constants=lambda state: state.get(Teacher), learner=LwfLearner, baseline=True
)
