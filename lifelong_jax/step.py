"""A pure training step, written for one device with collectives over the `data` axis."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

if TYPE_CHECKING:
    import optax

AXIS = "data"

type Tree = Any
type Metrics = dict[str, jax.Array]


class TrainState(NamedTuple):
    params: Tree
    opt_state: Tree
    step: jax.Array  # Updates made in this stage.


# (state, this device's part of a batch, constants) -> (state, metrics). The metrics are scalars, the
# same on every device, and include "loss".
type Step = Callable[[TrainState, Tree, Tree], tuple[TrainState, Metrics]]


def agreed(tree: Tree) -> Tree:
    """Values that every device was given alike, in a form that sharded weights may depend on."""
    return jax.lax.pmax(tree, AXIS) if jax.lax.axis_size(AXIS) > 1 else tree


def descend(
    state: TrainState, grads: Tree, optimizer: optax.GradientTransformation, rate: jax.Array
) -> TrainState:
    """One update from this device's share of the gradient.

    `optimizer` has a learning rate of 1. The real one is an array, so that a stage with another
    schedule compiles nothing new.
    """
    if jax.lax.axis_size(AXIS) > 1:  # On one CPU device the sum would still copy every gradient.
        grads = jax.lax.psum(grads, AXIS)
    rate = agreed(rate)
    updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
    params = jax.tree.map(lambda value, update: value + rate * update, state.params, updates)
    return TrainState(params, opt_state, state.step + 1)
