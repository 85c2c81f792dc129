"""The tagger's loss, optimiser and update.

An update reads and writes only the embedding rows of its own words: the table is most of the parameters,
and a batch uses a hundredth of it. Those rows take Adam's step without momentum, which would need them to
move in later updates too.

Axes: as in `tagger` and `text/batches`, and V words.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from cl_lstm_jax.network import model
from cl_lstm_jax.text.batches import Update
from cl_lstm_jax.text.lanes import Packed
from cl_lstm_jax.text.lexicon import NO_LABEL
from lifelong_jax.freezing import Frozen
from lifelong_jax.learner import Method, Stage
from lifelong_jax.state import State, Tree
from lifelong_jax.step import AXIS, Metrics, TrainState, apply_gradients, replicated
from lifelong_jax.training.dropout import dropout

type Array = jax.Array
type HeadTerm = Callable[[int, Array, Array], Array]  # (0 for slots or 1 for intents, logits, labels) -> sum


def cross_entropy(logits_XC: Array, labels_X: Array) -> Array:
    """The sum of the losses at the places that have a label."""
    return optax.softmax_cross_entropy(logits_XC, jax.nn.one_hot(labels_X, logits_XC.shape[-1])).sum()


class Constants(NamedTuple):
    """What the step reads and leaves alone."""

    rate: Any  # The learning rate at the stage's start.
    updates: Any  # How many the whole stage makes.
    seed: Any  # For dropout.
    method: Tree  # What the method's `constants` gave.

    @classmethod
    def of(cls, updates: int, config: ConfigDict, stage: Stage, method: Tree) -> Constants:
        """For a stage whose epochs have so many `updates` each."""
        seed = np.int32(stage.rng("dropout").integers(2**31))
        return cls(np.float32(config.learning_rate), np.int32(updates * config.epochs), seed, method)


class Inputs(NamedTuple):
    """All that one update's gradient depends on, besides the weights that it is taken by."""

    packed: Packed
    rows_W: Array
    state: TrainState  # With the whole embedding table.
    drop: Callable[[Array, int], Array]  # Dropout, at a numbered site.
    method: Tree  # As in `Constants`.


class Training:
    """One stage's optimiser and update. Frozen weights are masked: they get no gradient and no moments."""

    def __init__(self, state: State, method: Method, config: ConfigDict) -> None:
        self.tagger, self.penalty, self.config = model.tagger_of(state), method.penalty, config
        frozen = Frozen.of(state)
        self.frozen_words = frozen.rows["embedding"]
        self.mask = frozen.mask(state.params) | {"embedding": False}  # The table is frozen row by row.
        labels = jax.tree.map(lambda fixed: "frozen" if fixed else "network", self.mask)
        self.optimizer = optax.partition(
            {
                "embedding": optax.rmsprop(1.0, 0.999, eps_in_sqrt=False, bias_correction=True),
                "network": optax.adam(1.0, b2=0.98),
                "frozen": optax.set_to_zero(),
            },
            labels | {"embedding": "embedding"},
        )

    def init_optimizer(self, params: Tree) -> Tree:
        """The optimiser's first state. One spare row keeps the new words' moments from being empty."""
        words, width = params["embedding"].shape
        return self.optimizer.init(params | {"embedding": jnp.zeros((words - self.frozen_words + 1, width))})

    def step(self, state: TrainState, update: Update, constants: Constants) -> tuple[TrainState, Metrics]:
        """One update."""
        words, rows_W = len(state.params["embedding"]), replicated(update.rows_W)
        trained_W = jnp.where(rows_W >= self.frozen_words, rows_W, words)  # Writes past the end are dropped.
        moments_W = trained_W - self.frozen_words
        part = TrainState(_read(state.params, rows_W), _read(state.opt_state, moments_W), state.step)
        seed = constants.seed + state.step * jax.lax.axis_size(AXIS) + jax.lax.axis_index(AXIS)

        def drop(array: Array, site: int) -> Array:
            return dropout(array, self.config.dropout, seed.astype(jnp.uint32), site)

        loss, grads = self.gradients(
            part.params, Inputs(update.packed, rows_W, state, drop, constants.method)
        )
        part = apply_gradients(
            part, grads, self.optimizer, constants.rate * (1 - state.step / constants.updates)
        )
        params, opt_state = (
            _write(state.params, trained_W, part.params),
            _write(state.opt_state, moments_W, part.opt_state),
        )
        return TrainState(params, opt_state, part.step), {"loss": jax.lax.psum(loss, AXIS)}

    def gradients(self, params: Tree, inputs: Inputs) -> tuple[Array, Tree]:
        """This device's share of the loss and its gradient. `params` has only the update's embedding rows."""
        return jax.value_and_grad(self.loss)(params, inputs)

    def loss(self, params: Tree, inputs: Inputs, added: HeadTerm | None = None) -> Array:
        """This device's share of: the mean over tagged words + `intent_weight` * the mean over intents.

        `added` gives a further sum for each head, which is averaged with its cross-entropy.
        """
        packed = inputs.packed
        params = jax.tree.map(
            lambda leaf, fixed: jax.lax.stop_gradient(leaf) if fixed else leaf, params, self.mask
        )
        x_TRE = params["embedding"][packed.features_TRF].sum(2)
        logits = self.tagger.logits(params["network"], x_TRE, packed, inputs.drop)
        loss = jnp.zeros(())
        for head, (labels, weight) in enumerate(
            [(packed.tags_TR, 1), (packed.intents_B, self.config.intent_weight)]
        ):
            total = cross_entropy(logits[head], labels)
            if added:
                total += added(head, logits[head], labels)
            loss += weight * total / jnp.maximum(1, jax.lax.psum(jnp.sum(labels != NO_LABEL), AXIS))
        if self.penalty:
            loss += self.penalty(
                {"network": params["network"]}, inputs.method, self.config
            ) / jax.lax.axis_size(AXIS)
        return loss


def _is_table(path: Tree) -> bool:
    return path[-1] == jax.tree_util.DictKey("embedding")


def _read(tree: Tree, rows_W: Array) -> Tree:
    """The tree with these rows in place of each embedding table."""
    return jax.tree.map_with_path(lambda path, leaf: leaf[rows_W] if _is_table(path) else leaf, tree)


def _write(tree: Tree, rows_W: Array, part: Tree) -> Tree:
    def write(path: Tree, old: Array, new: Array) -> Array:
        return old.at[rows_W].set(new, mode="drop") if _is_table(path) else new

    return jax.tree.map_with_path(write, tree, part)
