"""Online EWC (Schwarz et al. 2018) and MAS (Aljundi et al. 2018), for any model.

Both hold each weight near its value after the previous task, in proportion to its importance. They
differ in how importance is measured.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from lifelong_jax.devices import REPLICATED, SHARDED, Devices
from lifelong_jax.learner import Batch
from lifelong_jax.state import State, Tree, record
from lifelong_jax.step import AXIS


def importance(
    objective: Callable[..., jax.Array],
    measure: Callable[[jax.Array], jax.Array],
    params: Tree,
    batches: Iterable[Batch],
    devices: Devices,
    *constants: Tree,
) -> Tree:
    """The mean over examples of `measure(gradient of objective(params, example, *constants))`.

    EWC's diagonal Fisher is `jnp.square` of the log-likelihood's gradient; MAS takes `jnp.abs` of the
    gradient of the output's squared norm. The batches' arrays are [device, example, ...], and
    `objective` must be constant on an example that is only padding.
    """

    def add_examples(total: Tree, params: Tree, examples: Tree, constants: Tree) -> Tree:
        def add(total: Tree, example: Tree) -> tuple[Tree, None]:
            grads = jax.grad(objective)(params, example, *constants)
            return jax.tree.map(lambda sum_, grad: sum_ + measure(grad), total, grads), None

        own, _ = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, total), examples)
        return jax.tree.map(jnp.add, total, jax.lax.psum(own, AXIS))

    accumulate = devices.map(
        add_examples, (REPLICATED, REPLICATED, SHARDED, REPLICATED), REPLICATED, donate=[0]
    )
    params, constants = devices.put((params, constants))
    total, count = jax.tree.map(jnp.zeros_like, params), 0
    for batch in batches:
        total = accumulate(total, params, devices.put(batch.arrays, SHARDED), constants)
        count += batch.examples
    return jax.tree.map(lambda sum_: sum_ / count, total)


@record("anchor")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Anchor:
    """The weights after the previous task, and each one's importance to all tasks so far."""

    weights: Tree
    importance: Tree

    @classmethod
    def at(cls, weights: Tree, new_importance: Tree, earlier: Anchor | None) -> Anchor:
        """Anchors `weights`, and adds one task's importance to what the `earlier` anchor had."""
        total = jax.tree.map(
            jnp.add, new_importance, _grown(earlier.importance if earlier else {}, new_importance)
        )
        return cls(jax.tree.map(jnp.copy, weights), total)


def anchor_of(state: State) -> Anchor | None:
    """The `constants` of a method whose `penalty` is `anchored_penalty`."""
    return state.get(Anchor)


def anchored_penalty(params: Tree, anchor: Anchor | None, config: ConfigDict) -> jax.Array:
    """penalty_strength / 2 * sum(importance * (weight - anchor)^2). Weights added since are free."""
    if anchor is None:
        return jnp.zeros(())
    terms = jax.tree.map(
        lambda value, old, weight: jnp.sum(weight * jnp.square(value - old)),
        params,
        _grown(anchor.weights, params),
        _grown(anchor.importance, params),
    )
    return config.penalty_strength / 2 * sum(jax.tree.leaves(terms))


def penalty(params: Tree, arrays: Tree, config: ConfigDict) -> jax.Array:
    """`anchored_penalty` for a method that calls `state.with_arrays(anchor=..., importance=...)`."""
    anchor = Anchor(arrays["anchor"], arrays["importance"]) if "anchor" in arrays else None
    return anchored_penalty(params, anchor, config)


def _grown(old: Tree, like: Tree) -> Tree:
    """`old` in the shape of `like`, with zeros for the leaves and rows that it lacks."""
    known = dict(jax.tree.leaves_with_path(old))

    def grow(path: Tree, leaf: jax.Array) -> jax.Array:
        if path not in known:
            return jnp.zeros_like(leaf)
        return jnp.pad(
            known[path], [(0, new - had) for new, had in zip(leaf.shape, known[path].shape, strict=True)]
        )

    return jax.tree.map_with_path(grow, like)
