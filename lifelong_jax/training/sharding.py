"""Where the training state lives: whole on every device, or sharded over them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from lifelong_jax.devices import REPLICATED, SHARDED, Devices, place
from lifelong_jax.state import Tree
from lifelong_jax.step import AXIS, Step, TrainState


@dataclass(frozen=True)
class StateSharding:
    """Puts weights and optimiser state on the devices, and compiles a step to keep them there."""

    devices: Devices
    shard: bool  # Whether each device holds only its share of an array.

    def _sharding(self, array: Any) -> NamedSharding:
        """Replicated, or with `shard`, split along the first axis that the number of devices divides."""
        axes = [axis for axis, size in enumerate(np.shape(array)) if size % self.devices.count == 0]
        spec = PartitionSpec(*[None] * axes[0], AXIS) if self.shard and axes else REPLICATED
        return NamedSharding(self.devices.mesh, spec)

    def put(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda array: place(array, self._sharding(array)), tree)

    def own(self, tree: Tree) -> Tree:
        """A copy of the tree on the devices, which a step may donate."""
        return jax.tree.map(lambda array: jnp.copy(place(array, self._sharding(array))), tree)

    def start(self, params: Tree, init_optimizer: Callable[[Tree], Tree]) -> TrainState:
        """The training state before a stage's first update."""
        params = self.own(params)
        shardings = jax.tree.map(self._sharding, jax.eval_shape(init_optimizer, params))
        opt_state = jax.jit(init_optimizer, out_shardings=shardings)(params)
        return TrainState(params, opt_state, self.put(np.int32(0)))

    def compile(self, step: Step, state: TrainState) -> Step:
        """The step on all devices, its state donated."""
        if not self.shard or self.devices.count == 1:
            return _replicated(step, self.devices)
        leaves, structure = jax.tree.flatten(jax.tree.map(self._sharding, state))
        return _sharded(step, tuple(leaves), structure)


@functools.lru_cache(maxsize=4)
def _replicated(step: Step, devices: Devices) -> Step:
    return devices.map(step, (REPLICATED, SHARDED, REPLICATED), REPLICATED, donate=[0])


@functools.lru_cache(maxsize=4)
def _sharded(step: Step, shardings: tuple[NamedSharding, ...], structure: Any) -> Step:
    # Under vmap the step's collectives are sums over the batch's device axis, which leaves the compiler
    # free to gather each weight only where it is used.
    mapped = jax.vmap(step, in_axes=(None, 0, None), out_axes=None, axis_name=AXIS)
    out_shardings = (jax.tree.unflatten(structure, shardings), NamedSharding(shardings[0].mesh, REPLICATED))
    return jax.jit(mapped, donate_argnums=0, out_shardings=out_shardings)
