"""MAS (Aljundi et al. 2018): fine-tuning that holds weights in place by their effect on the output."""

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from lamal_jax.learner import LamalLearner, LamalMethod
from lamal_jax.replay.memory import some_rows
from lamal_jax.training import importance
from lamal_jax.training.packing import Packed
from lamal_jax.training.step import scored_hidden
from lifelong_jax.backbones import head, lora
from lifelong_jax.consolidation import Anchor, anchor_of, anchored_penalty
from lifelong_jax.learner import Stage
from lifelong_jax.state import State, Tree

STRENGTH = 0.3  # Suits the scale of these importances; `penalty_strength` multiplies it.


def penalty(params: Tree, anchor: Anchor | None, config: ConfigDict) -> jax.Array:
    return STRENGTH * anchored_penalty(params, anchor, config)


def consolidate(learner: LamalLearner, state: State, stage: Stage) -> State:
    """Anchors the weights, by the size of the gradient of each answer's mean squared logit."""
    model = learner.model(state)
    backbone, outputs = model.backbone, model.vocabulary.outputs

    def output_norm(params: Tree, example: Packed, base: Tree) -> jax.Array:
        (hidden_SD,), table_VD = scored_hidden(backbone, lora.Adapted(base, params), example, None)
        logits_SV, (weights_S,) = (
            head.logits(hidden_SD.astype(jnp.float32), table_VD, outputs),
            example.qa_weights_CS,
        )
        squares_S = jnp.mean(jnp.square(logits_SV[:, :outputs]), axis=1)
        return jnp.sum(weights_S * squares_S) / jnp.maximum(weights_S.sum(), 1)

    encoded, _ = model.form.encode(some_rows(stage, learner.config.importance_examples))
    corpus = model.form.corpus(encoded, model.vocabulary.gen)
    return importance.anchored(state, output_norm, jnp.abs, corpus, model.form, learner.devices, model.base)


METHOD = LamalMethod(penalty=penalty, constants=anchor_of, consolidate=consolidate, baseline=True)
