"""A-GEM's projection of a gradient (Chaudhry et al. 2019), for any model."""

import jax
import jax.numpy as jnp
import optax

from lifelong_jax.state import Tree
from lifelong_jax.step import AXIS


def project(grads: Tree, reference: Tree) -> Tree:
    """The gradient nearest to `grads` that does not raise the loss whose gradient is `reference`.

    Both arguments, and the result, are this device's share of the whole.
    """
    whole, whole_reference = (
        jax.lax.psum((grads, reference), AXIS) if jax.lax.axis_size(AXIS) > 1 else (grads, reference)
    )
    conflict = jnp.minimum(_dot(whole, whole_reference), 0)
    return optax.tree.add_scale(
        grads, -conflict / jnp.maximum(_dot(whole_reference, whole_reference), 1e-30), reference
    )


def _dot(left: Tree, right: Tree) -> jax.Array:
    return optax.tree.sum(optax.tree.mul(left, right))
