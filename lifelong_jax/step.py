"""A pure training step, written for one device with collectives over the `data` axis."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax

from lifelong_jax.state import Tree

if TYPE_CHECKING:
    import optax

AXIS = "data"

type Metrics = dict[str, jax.Array]


class TrainState(NamedTuple):
    """What a step changes."""

    params: Tree
    opt_state: Tree
    step: jax.Array  # Updates made in this stage.


# (state, this device's part of a batch, constants) -> (state, metrics). The metrics are scalars, the
# same on every device, and include "loss".
type Step = Callable[[TrainState, Tree, Tree], tuple[TrainState, Metrics]]


def replicated(tree: Tree) -> Tree:
    """Marks values that all devices were given alike as such, so that sharded weights may depend on them."""
    return jax.lax.pmax(tree, AXIS) if jax.lax.axis_size(AXIS) > 1 else tree


def apply_gradients(
    state: TrainState, grads: Tree, optimizer: optax.GradientTransformation, rate: jax.Array
) -> TrainState:
    """Sums the gradient over the devices and makes one update.

    Args:
        state: The weights and the optimiser's state before the update.
        grads: This device's share of the gradient.
        optimizer: One with a learning rate of 1.
        rate: The real learning rate. It is an array, so that another schedule compiles nothing new.
    """
    if jax.lax.axis_size(AXIS) > 1:  # On one CPU device the sum would still copy every gradient.
        grads = jax.lax.psum(grads, AXIS)
    rate = replicated(rate)
    updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
    params = jax.tree.map(lambda value, update: value + rate * update, state.params, updates)
    return TrainState(params, opt_state, state.step + 1)
