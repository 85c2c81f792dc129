"""MbPA++'s pure functions: the training step, and prediction after local adaptation.

Axes: R rows, L positions, C classes, M stored examples, D width.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from lamal_jax.mbpa.bert import BERT
from lamal_jax.products import contract
from lifelong_jax.step import AXIS, Metrics, TrainState, Tree, descend

PROXIMITY = 0.001  # Weight of the squared distance from the trained weights, while adapting.
MOMENTUM = 0.9
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1.0))


class Rows(NamedTuple):
    tokens_RL: Any
    labels_R: Any
    weights_R: Any  # They add up to 1 over all devices, and are 0 on padding.


@dataclass(frozen=True)
class Classifier:
    bert: BERT
    dropout: float
    neighbours: int
    adaptation_steps: int
    adaptation_rate: float

    def encode(self, bert_params: Tree, tokens_RL: jax.Array, key: jax.Array | None = None) -> jax.Array:
        bert, rngs = (
            (self.bert, None) if key is None else (self.bert.clone(dropout=self.dropout), {"dropout": key})
        )
        return jnp.asarray(bert.apply({"params": bert_params}, tokens_RL, rngs=rngs))

    def logits(self, params: Tree, tokens_RL: jax.Array, key: jax.Array | None = None) -> jax.Array:
        encoded_RD = self.encode(params["bert"], tokens_RL, key)
        return contract("rd,dc->rc", encoded_RD, params["head"]["kernel"]) + params["head"]["bias"]

    def loss(self, params: Tree, rows: Rows, key: jax.Array | None = None) -> jax.Array:
        logits_RC = self.logits(params, rows.tokens_RL, key)
        losses_R = optax.softmax_cross_entropy_with_integer_labels(logits_RC, rows.labels_R)
        return jnp.sum(rows.weights_R * losses_R)

    def step(self, state: TrainState, rows: Rows, constants: Tree) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(constants["seed"]), state.step)
        key = jax.random.fold_in(key, jax.lax.axis_index(AXIS))
        loss, grads = jax.value_and_grad(self.loss)(state.params, rows, key)
        return descend(state, grads, OPTIMIZER, constants["rate"]), {"loss": jax.lax.psum(loss, AXIS)}

    def adapted_logits(self, params: Tree, memory: Tree, tokens_L: jax.Array, key_D: jax.Array) -> jax.Array:
        """Fits a copy of the weights to the input's nearest stored examples, predicts, and discards it."""
        count = min(self.neighbours, len(memory["keys"]))
        _, nearest = jax.lax.top_k(-jnp.sum(jnp.square(memory["keys"] - key_D), axis=1), count)
        rows = Rows(memory["tokens"][nearest], memory["labels"][nearest], jnp.full(count, 1 / count))
        sgd = optax.sgd(self.adaptation_rate, MOMENTUM)

        def objective(adapted: Tree) -> jax.Array:
            distance = optax.tree.norm(optax.tree.sub(adapted, params), squared=True)
            return self.loss(adapted, rows) + PROXIMITY * distance

        def adapt(_: Any, carry: Tree) -> Tree:
            adapted, momentum = carry
            updates, momentum = sgd.update(jax.grad(objective)(adapted), momentum)
            return optax.apply_updates(adapted, updates), momentum

        adapted, _ = jax.lax.fori_loop(0, self.adaptation_steps, adapt, (params, sgd.init(params)))
        return self.logits(adapted, tokens_L[None])[0]
