"""Online EWC (Schwarz et al. 2018): fine-tuning that holds weights in place by their Fisher information."""

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from lamal_jax.learner import LamalLearner, LamalMethod
from lamal_jax.replay.memory import some_rows
from lamal_jax.training import importance
from lamal_jax.training.packing import Packed
from lamal_jax.training.step import loss
from lifelong_jax.consolidation import Anchor, anchor_of, anchored_penalty
from lifelong_jax.learner import Stage
from lifelong_jax.state import State, Tree

STRENGTH = 1e4  # Suits the scale of these importances; `penalty_strength` multiplies it.


def penalty(params: Tree, anchor: Anchor | None, config: ConfigDict) -> jax.Array:
    return STRENGTH * anchored_penalty(params, anchor, config)


def consolidate(learner: LamalLearner, state: State, stage: Stage) -> State:
    """Anchors the weights, by the squared gradient of each example's answer's log-likelihood."""
    model = learner.model(state)
    backbone, outputs = model.backbone, model.vocabulary.outputs

    def log_likelihood(params: Tree, example: Packed, base: Tree) -> jax.Array:
        answer = example._replace(lm_weights_CS=jnp.zeros(()))
        return -loss(params, base, answer, None, backbone, outputs, 0)[0]

    encoded, _ = model.form.encode(some_rows(stage, learner.config.importance_examples))
    corpus = model.form.corpus(encoded, model.vocabulary.gen)
    return importance.anchored(
        state, log_likelihood, jnp.square, corpus, model.form, learner.devices, model.base
    )


METHOD = LamalMethod(penalty=penalty, constants=anchor_of, consolidate=consolidate, baseline=True)
