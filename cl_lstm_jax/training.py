"""The loss, and the step that makes a dispatch's updates.

An update reads and writes only the embedding rows of its own words: the table is most of the parameters,
and a batch uses a hundredth of it. Those rows take Adam's step without momentum, which would need them to
move in later updates too.

Axes: as in `network` and `batches`, and V words.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from cl_lstm_jax import model
from cl_lstm_jax.batches import Dispatch
from cl_lstm_jax.lanes import Packed
from cl_lstm_jax.lexicon import NO_LABEL, UNKNOWN
from lifelong_jax.dropout import dropout
from lifelong_jax.learner import Method, State
from lifelong_jax.step import AXIS, Metrics, TrainState, Tree, agreed, descend

type Array = jax.Array

TEMPERATURE = 2.0  # Of LwF's distillation, as in Li and Hoiem.


def cross_entropy(logits_XC: Array, labels_X: Array) -> Array:
    """The sum over the places that have a label."""
    targets_XC = jax.nn.one_hot(labels_X, logits_XC.shape[-1])
    return -jnp.sum(targets_XC * jax.nn.log_softmax(logits_XC))


def distillation(logits_XC: Array, teacher_XC: Array, labels_X: Array) -> Array:
    """LwF: the divergence from the earlier model's softened answers, among the labels that it had."""
    student_XC = jax.nn.log_softmax(logits_XC[..., : teacher_XC.shape[-1]] / TEMPERATURE)
    divergence_X = optax.losses.kl_divergence_with_log_targets(
        student_XC, jax.nn.log_softmax(teacher_XC / TEMPERATURE)
    )
    return TEMPERATURE**2 * jnp.sum(divergence_X, where=labels_X != NO_LABEL)


class Training:
    """One stage's optimiser and step.

    The step's constants are "rate", "updates" (of the whole stage), "seed", and "arrays" (the method's).
    """

    def __init__(self, state: State, method: Method, config: ConfigDict) -> None:
        self.tagger, self.penalty, self.config = model.tagger_of(state), method.penalty, config
        self.frozen_words = state.facts["frozen_words"]
        self.frozen = {"embedding": False, "network": model.frozen(state)}
        labels = jax.tree.map(lambda fixed: "frozen" if fixed else "network", self.frozen)
        self.optimizer = optax.partition(
            {
                "embedding": optax.rmsprop(1.0, 0.999, eps_in_sqrt=False, bias_correction=True),
                "network": optax.adam(1.0, b2=0.98),
                "frozen": optax.set_to_zero(),
            },
            labels | {"embedding": "embedding"},
        )

    def init_optimizer(self, params: Tree) -> Tree:
        """Frozen weights get no moments. One spare row keeps the array from being empty."""
        words, width = params["embedding"].shape
        return self.optimizer.init(params | {"embedding": jnp.zeros((words - self.frozen_words + 1, width))})

    def step(self, state: TrainState, dispatch: Dispatch, constants: Tree) -> tuple[TrainState, Metrics]:
        updates, rows_UW = agreed((dispatch.updates, dispatch.rows_UW))

        def advance(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            packed, rows_W = jax.tree.map(lambda array: array[index], (dispatch.packed_U, rows_UW))
            state, loss = self.update(carry[0], packed, rows_W, constants)
            return state, carry[1] + loss

        state, total = jax.lax.fori_loop(0, updates, advance, (state, jnp.zeros(())))
        return state, {"loss": jax.lax.psum(total, AXIS) / updates}

    def update(
        self, state: TrainState, packed: Packed, rows_W: Array, constants: Tree
    ) -> tuple[TrainState, Array]:
        words = len(state.params["embedding"])
        trained_W = jnp.where(rows_W >= self.frozen_words, rows_W, words)  # Writes past the end are dropped.
        moments_W = trained_W - self.frozen_words
        part = TrainState(_read(state.params, rows_W), _read(state.opt_state, moments_W), state.step)

        teacher = None
        if "teacher" in constants["arrays"]:
            known_W = jnp.where(rows_W < self.frozen_words, rows_W, UNKNOWN)
            teacher = self._teach(constants["arrays"]["teacher"], state.params["embedding"][known_W], packed)
        seed = constants["seed"] + state.step * jax.lax.axis_size(AXIS) + jax.lax.axis_index(AXIS)

        def drop(array: Array, site: int) -> Array:
            return dropout(array, self.config.dropout, seed.astype(jnp.uint32), site)

        loss, grads = jax.value_and_grad(self.loss)(part.params, packed, drop, teacher, constants["arrays"])

        rate = constants["rate"] * (1 - state.step / constants["updates"])
        part = descend(part, grads, self.optimizer, rate)
        params = _write(state.params, trained_W, part.params)
        return TrainState(params, _write(state.opt_state, moments_W, part.opt_state), part.step), loss

    def loss(self, params: Tree, packed: Packed, drop: Callable, teacher: Tree, arrays: Tree) -> Array:
        """This device's share of: the mean over tagged words + `intent_weight` * the mean over intents."""
        params = jax.tree.map(
            lambda leaf, fixed: jax.lax.stop_gradient(leaf) if fixed else leaf, params, self.frozen
        )
        x_TRE = params["embedding"][packed.features_TRF].sum(2)
        logits = self.tagger.logits(params["network"], x_TRE, packed, drop)
        loss = jnp.zeros(())
        for head, (labels, weight) in enumerate(
            [(packed.tags_TR, 1), (packed.intents_B, self.config.intent_weight)]
        ):
            total = cross_entropy(logits[head], labels)
            if teacher is not None:
                total += self.config.distillation_weight * distillation(logits[head], teacher[head], labels)
            loss += weight * total / jnp.maximum(1, jax.lax.psum(jnp.sum(labels != NO_LABEL), AXIS))
        if self.penalty:
            loss += self.penalty({"network": params["network"]}, arrays, self.config) / jax.lax.axis_size(
                AXIS
            )
        return loss

    def _teach(self, network: Tree, embedding_WE: Array, packed: Packed) -> Tree:
        tags, intents = (len(network[head]["bias"]) for head in ("slot_head", "intent_head"))
        teacher = self.tagger.clone(tags=tags, intents=intents, modules=len(network["forward"]))
        return teacher.logits(network, embedding_WE[packed.features_TRF].sum(2), packed)


def _is_table(path: Tree) -> bool:
    return path[-1] == jax.tree_util.DictKey("embedding")


def _read(tree: Tree, rows_W: Array) -> Tree:
    """The tree with these rows in place of each embedding table."""
    return jax.tree.map_with_path(lambda path, leaf: leaf[rows_W] if _is_table(path) else leaf, tree)


def _write(tree: Tree, rows_W: Array, part: Tree) -> Tree:
    def write(path: Tree, old: Array, new: Array) -> Array:
        return old.at[rows_W].set(new, mode="drop") if _is_table(path) else new

    return jax.tree.map_with_path(write, tree, part)
