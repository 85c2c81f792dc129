"""The device mesh: placing arrays on it, and running per-device functions over it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lifelong_jax.errors import UserError
from lifelong_jax.state import Tree
from lifelong_jax.step import AXIS

REPLICATED = PartitionSpec()  # Every device holds all of the array.
SHARDED = PartitionSpec(AXIS)  # The array's first axis has one entry per device.


@dataclass(frozen=True)
class Devices:
    """The devices that a run uses, along the one mesh axis `data`."""

    mesh: Mesh

    @classmethod
    def first(cls, count: int = 0) -> Devices:
        """The first `count` devices of all hosts, or all of them if it is 0."""
        if count > jax.device_count():
            raise UserError(f"devices is {count}, but only {jax.device_count()} can be seen.")
        return cls(Mesh(np.array(jax.devices()[: count or None]), (AXIS,)))

    @property
    def count(self) -> int:
        return self.mesh.size

    @property
    def platform(self) -> str:
        return self.mesh.devices.flat[0].platform

    def __str__(self) -> str:
        return f"{self.count} x {self.mesh.devices.flat[0].device_kind} on {jax.process_count()} host(s)"

    def sharding(self, spec: PartitionSpec) -> NamedSharding:
        return NamedSharding(self.mesh, spec)

    def put(self, tree: Tree, spec: PartitionSpec = REPLICATED) -> Tree:
        """Places arrays that every host has in full; a host sends only what its own devices hold."""
        sharding = self.sharding(spec)
        return jax.tree.map(lambda array: place(array, sharding), tree)

    def map(
        self,
        function: Callable[..., Any],
        inputs: Sequence[PartitionSpec],
        outputs: PartitionSpec | Sequence[PartitionSpec],
        donate: Sequence[int] = (),
    ) -> Any:
        """Compiles `function` to run on every device, as `jax.pmap` would.

        Args:
            function: Written for one device. It may use collectives over the `data` axis.
            inputs: REPLICATED or SHARDED for each argument. It sees a SHARDED one without the device axis.
            outputs: The same for its result, or for each of them. A SHARDED one gains the device axis.
            donate: The positions of the arguments whose memory it may reuse.
        """

        def per_device(*arguments: Tree) -> Tree:
            results = function(*_where_sharded(lambda array: array[0], tuple(inputs), arguments))
            return _where_sharded(lambda array: array[None], out_specs, results)

        out_specs = outputs if isinstance(outputs, PartitionSpec) else tuple(outputs)
        per_device.__name__ = getattr(function, "func", function).__name__
        mapped = jax.shard_map(
            per_device, mesh=self.mesh, in_specs=tuple(inputs), out_specs=out_specs, check_vma=False
        )
        # XLA's usual order on a CPU keeps many arrays alive, and doubles a deep model's time and memory.
        options = {"xla_cpu_enable_concurrency_optimized_scheduler": False} if self.platform == "cpu" else {}
        return jax.jit(mapped, donate_argnums=tuple(donate), compiler_options=options)


def _where_sharded(change: Callable[[jax.Array], jax.Array], specs: Any, trees: Tree) -> Tree:
    return jax.tree.map(
        lambda spec, tree: jax.tree.map(change, tree) if spec == SHARDED else tree, specs, trees
    )


def place(array: Any, sharding: NamedSharding) -> jax.Array:
    """Puts an array that every host has in full on the devices."""
    if isinstance(array, jax.Array) and (sharding.is_fully_addressable or not array.is_fully_addressable):
        return jax.device_put(array, sharding)
    return jax.make_array_from_process_local_data(sharding, np.asarray(array), np.shape(array))


def fetch(tree: Tree) -> Tree:
    """The tree as whole NumPy arrays. Every host must call this if any array is sharded over hosts."""

    def gather(array: Any) -> Any:
        spread = isinstance(array, jax.Array) and not (
            array.is_fully_addressable or array.is_fully_replicated
        )
        return multihost_utils.process_allgather(array, tiled=True) if spread else array

    return jax.device_get(jax.tree.map(gather, tree))


def is_primary() -> bool:
    """Whether this is the host that writes the results."""
    return jax.process_index() == 0
