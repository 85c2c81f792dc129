"""LAMAL's loss, L = QA + λ·LM, with its optimiser and training step."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from lamal_jax.text.vocabulary import Vocabulary
from lamal_jax.training.packing import Packed
from lifelong_jax.backbones import head, lora
from lifelong_jax.backbones.interface import CausalLM
from lifelong_jax.state import Tree
from lifelong_jax.step import AXIS, Metrics, TrainState, apply_gradients

_ADAM_B2 = 0.999


class Update(NamedTuple):
    """The input of one step."""

    pieces: Packed
    rate: Any  # The learning rate.
    seed: Any  # For dropout.


class Constants(NamedTuple):
    """What a step reads and leaves alone."""

    base: Tree  # As `lora.Adapted` has it.
    method: Tree  # What the method's penalty reads.


def scored_hidden(
    backbone: CausalLM, weights: lora.Adapted, piece: Packed, key: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The last hidden states, [chunk, position, width], where the loss looks, and the output table."""
    params = lora.whole(weights)
    hidden_RLD, _ = backbone.hidden_states(params, piece.tokens_RL, piece.positions_RL, dropout_key=key)
    return hidden_RLD.reshape(-1, hidden_RLD.shape[-1])[piece.scored_CS], backbone.output_table(params)


def loss(
    params: Tree,
    base: Tree,
    piece: Packed,
    key: jax.Array | None,
    backbone: CausalLM,
    outputs: int,
    lm_weight: float,
) -> tuple[jax.Array, Metrics]:
    """One piece's share of the batch's loss, and of its two terms. `key` is for dropout."""
    weights_CS = piece.qa_weights_CS + lm_weight * piece.lm_weights_CS
    hidden_CSD, table_VD = scored_hidden(backbone, lora.Adapted(base, params), piece, key)
    frozen = len(base.get("tokens", ()))
    total, losses_CS = head.cross_entropy(hidden_CSD, table_VD, piece.targets_CS, weights_CS, outputs, frozen)
    return total, {
        "loss": total,
        "qa_loss": jnp.sum(piece.qa_weights_CS * losses_CS),
        "lm_loss": jnp.sum(piece.lm_weights_CS * losses_CS),
    }


def _clip(grads: Tree, params: Tree) -> Tree:
    """Clips the gradient to a norm of 1. Unlike optax's form, this fuses into Adam, which saves a pass."""
    return optax.tree.scale(1 / jnp.maximum(optax.tree.norm(grads), 1), grads)


def adamw(config: ConfigDict, backbone: CausalLM, vocabulary: Vocabulary) -> optax.GradientTransformation:
    """AdamW as the authors ran it: epsilon is added before the bias correction, and biases do not decay."""

    def epsilon(step: Any) -> jax.Array:
        return config.adam_epsilon / jnp.sqrt(1 - _ADAM_B2 ** (step + 1))

    def hasten_new_tokens(updates: Tree, params: Tree) -> Tree:
        """At the rate that suits pretrained weights, ANS takes hundreds of updates to become a token."""
        first = 0 if config.lora_rank else vocabulary.ans

        def hastened(table_VD: jax.Array) -> jax.Array:
            return table_VD * jnp.where(jnp.arange(len(table_VD))[:, None] >= first, config.new_token_rate, 1)

        return backbone.map_token_tables(hastened, updates)

    def decays(params: Tree) -> Tree:
        return jax.tree.map_with_path(lambda path, _: path[-1].key != "bias", params)

    adam = optax.inject_hyperparams(optax.scale_by_adam, static_args=("b1", "b2", "eps_root"))
    return optax.chain(
        optax.stateless(_clip),
        adam(b2=_ADAM_B2, eps=epsilon),
        optax.stateless(hasten_new_tokens),
        optax.add_decayed_weights(config.weight_decay, decays),
        optax.scale(-1.0),
    )


def learning_rate(config: ConfigDict, update: int, updates_per_epoch: int) -> float:
    """A linear warm-up, then a linear decay to 0."""
    warmup, total = config.warmup_epochs * updates_per_epoch, config.epochs * updates_per_epoch
    return config.learning_rate * min(
        (update + 1) / max(warmup, 1), (total - update) / max(total - warmup, 1), 1
    )


@dataclass(frozen=True, eq=False)
class Training:
    """The step of a run. One object serves every stage, which therefore share their compiled programs."""

    backbone: CausalLM
    vocabulary: Vocabulary
    config: ConfigDict
    remat: Callable[[int], bool]  # Whether rows of this length recompute activations in the backward pass.
    penalty: Callable[[Tree, Tree, ConfigDict], jax.Array] | None  # The method's.

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return adamw(self.config, self.backbone, self.vocabulary)

    def gradients(self, params: Tree, base: Tree, update: Update) -> tuple[Tree, Metrics]:
        """This device's share of the loss's gradient and of the metrics, summed over the batch's pieces."""
        count, _, length = update.pieces.tokens_RL.shape
        trained = self.backbone.clone(
            dropout=self.config.dropout * self.backbone.has_dropout, remat=self.remat(length)
        )
        key = jax.random.fold_in(jax.random.key(update.seed), jax.lax.axis_index(AXIS))

        @functools.partial(jax.jit, inline=True)  # So that it is traced once for its shapes and the loop.
        def gradient(index: Any) -> Tree:
            piece = jax.tree.map(lambda array: array[index], update.pieces)
            return jax.grad(loss, has_aux=True)(
                params,
                base,
                piece,
                jax.random.fold_in(key, index),
                trained,
                self.vocabulary.outputs,
                self.config.lm_weight,
            )

        if count == 1:
            return gradient(0)
        zeros = jax.tree.map(jnp.zeros_like, gradient.eval_shape(0))
        return jax.lax.fori_loop(
            0, count, lambda index, total: jax.tree.map(jnp.add, total, gradient(index)), zeros
        )

    def step(self, state: TrainState, update: Update, constants: Constants) -> tuple[TrainState, Metrics]:
        grads, metrics = self.gradients(state.params, constants.base, update)
        if penalty := self.penalty:
            share, pull = jax.value_and_grad(
                lambda params: penalty(params, constants.method, self.config) / jax.lax.axis_size(AXIS)
            )(state.params)
            grads = jax.tree.map(jnp.add, grads, pull)
            metrics |= {"loss": metrics["loss"] + share, "penalty": share}
        return apply_gradients(state, grads, self.optimizer, update.rate), jax.lax.psum(metrics, AXIS)
