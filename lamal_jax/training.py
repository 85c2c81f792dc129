"""LAMAL's loss, L = QA + λ·LM, with its optimiser and training step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from lamal_jax import head
from lamal_jax.gpt2 import GPT2
from lamal_jax.packing import Packed
from lamal_jax.vocabulary import Vocabulary
from lifelong_jax.step import AXIS, Metrics, Step, TrainState, Tree, descend

_ADAM_B2 = 0.999


class Update(NamedTuple):
    """The input of one step."""

    pieces: Packed
    rate: Any
    seed: Any  # For dropout.


def scored_hidden(model: GPT2, params: Tree, piece: Packed, key: jax.Array | None) -> jax.Array:
    """The last hidden states, [chunk, position, width], where the loss looks."""
    hidden_RLD, _ = model.apply(
        {"params": params},
        piece.tokens_RL,
        piece.positions_RL,
        rngs=None if key is None else {"dropout": key},
    )
    return hidden_RLD.reshape(-1, hidden_RLD.shape[-1])[piece.scored_CS]


def loss(
    params: Tree, piece: Packed, key: jax.Array | None, model: GPT2, outputs: int, lm_weight: float
) -> tuple[jax.Array, Metrics]:
    """One piece's share of the batch's loss."""
    weights_CS = piece.qa_weights_CS + lm_weight * piece.lm_weights_CS
    hidden_CSD = scored_hidden(model, params, piece, key)
    total, losses_CS = head.cross_entropy(hidden_CSD, params["tokens"], piece.targets_CS, weights_CS, outputs)
    return total, {
        "loss": total,
        "qa_loss": jnp.sum(piece.qa_weights_CS * losses_CS),
        "lm_loss": jnp.sum(piece.lm_weights_CS * losses_CS),
    }


def _clip(grads: Tree, params: Tree) -> Tree:
    """To a norm of 1. Unlike optax's, this form fuses into Adam, which saves a pass over memory."""
    return optax.tree.scale(1 / jnp.maximum(optax.tree.norm(grads), 1), grads)


def optimizer(config: ConfigDict, vocabulary: Vocabulary) -> optax.GradientTransformation:
    """AdamW as the authors ran it: epsilon is added before the bias correction, and biases do not decay."""

    def epsilon(step: Any) -> jax.Array:
        return config.adam_epsilon / jnp.sqrt(1 - _ADAM_B2 ** (step + 1))

    def hasten_new_tokens(updates: Tree, params: Tree) -> Tree:
        """At the rate that suits pretrained weights, ANS takes hundreds of updates to become a token."""
        new_V1 = jnp.arange(len(updates["tokens"]))[:, None] >= vocabulary.ans
        return updates | {"tokens": updates["tokens"] * jnp.where(new_V1, config.new_token_rate, 1)}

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


def make_step(
    model: GPT2,
    vocabulary: Vocabulary,
    config: ConfigDict,
    remat: Callable[[int], bool],
    penalty: Callable[[Tree, Tree, ConfigDict], jax.Array] | None,
) -> Step:
    """`remat` says, for a row length, whether to recompute activations in the backward pass."""

    def lamal_step(state: TrainState, update: Update, constants: Tree) -> tuple[TrainState, Metrics]:
        count, _, length = update.pieces.tokens_RL.shape
        trained = model.clone(dropout=config.dropout, remat=remat(length))
        key = jax.random.fold_in(jax.random.key(update.seed), jax.lax.axis_index(AXIS))

        def gradient(index: Any) -> Tree:
            piece = jax.tree.map(lambda array: array[index], update.pieces)
            piece_key = jax.random.fold_in(key, index)
            return jax.grad(loss, has_aux=True)(
                state.params, piece, piece_key, trained, vocabulary.outputs, config.lm_weight
            )

        if count == 1:
            grads, metrics = gradient(0)
        else:
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(gradient, 0))
            grads, metrics = jax.lax.fori_loop(
                0, count, lambda index, total: jax.tree.map(jnp.add, total, gradient(index)), zeros
            )
        if penalty:
            share, pull = jax.value_and_grad(
                lambda params: penalty(params, constants, config) / jax.lax.axis_size(AXIS)
            )(state.params)
            grads = jax.tree.map(jnp.add, grads, pull)
            metrics |= {"loss": metrics["loss"] + share, "penalty": share}
        return descend(state, grads, optimizer(config, vocabulary), update.rate), jax.lax.psum(metrics, AXIS)

    return lamal_step
