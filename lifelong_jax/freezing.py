"""The one place where a model's weights are split into trained and frozen ones.

The same split gives the optimiser its mask, and keeps frozen weights out of every checkpoint. A weight is
frozen whole, or up to some row, as a table of embeddings is when it grows.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from lifelong_jax.devices import fetch
from lifelong_jax.state import Part, State, Tree, record


@record("frozen")
@dataclass(frozen=True)
class Frozen:
    """Each part maps a weight's path, as "network/forward/module_0/own_bias", to its next frozen rows."""

    parts: tuple[Part[dict[str, np.ndarray]], ...] = ()

    @classmethod
    def of(cls, state: State) -> Frozen:
        """The state's split. If a method has rewritten frozen weights, their part is made anew."""
        frozen = state.get(cls)
        if frozen is None or not frozen.parts:
            return cls()
        weights, parts = flatten_dict(fetch(state.params), sep="/"), []
        for part in frozen.parts:
            now = {path: weights[path][: len(rows)] for path, rows in part.value.items()}
            weights |= {path: weights[path][len(rows) :] for path, rows in now.items()}
            same = all(np.array_equal(now[path], rows) for path, rows in part.value.items())
            parts.append(part if same else Part(part.label, now))
        return cls(tuple(parts))

    @property
    def rows(self) -> Counter[str]:
        """How many leading rows of each weight are frozen."""
        return sum(
            (Counter({k: len(rows) for k, rows in part.value.items()}) for part in self.parts), Counter()
        )

    def mask(self, params: Tree) -> Tree:
        """For each weight, whether all of it is frozen: the mask that optax takes."""
        rows = self.rows
        flat = flatten_dict(params, sep="/")
        return unflatten_dict({path: 0 < rows[path] == len(flat[path]) for path in flat}, sep="/")

    def trained(self, params: Tree) -> Tree:
        """`params` without what is frozen."""
        rows, flat = self.rows, flatten_dict(fetch(params), sep="/")
        kept = {path: weight[rows[path] :] if rows[path] else weight for path, weight in flat.items()}
        return unflatten_dict(
            {k: weight for k, weight in kept.items() if weight.size or not rows[k]}, sep="/"
        )

    def whole(self, trained: Tree) -> Tree:
        """The reverse of `trained`."""
        blocks: dict[str, list[np.ndarray]] = {}
        for weights in (*(part.value for part in self.parts), flatten_dict(trained, sep="/")):
            for path, rows in weights.items():
                blocks.setdefault(path, []).append(rows)
        joined = {path: np.concatenate(rows) if len(rows) > 1 else rows[0] for path, rows in blocks.items()}
        return unflatten_dict(joined, sep="/")


def freeze(state: State, label: str, chosen: Callable[[str], bool]) -> State:
    """Freezes weights at their present values, for all later stages.

    Args:
        state: The model.
        label: Names the part that will hold them.
        chosen: Says by its path whether to freeze a weight. Rows that it gains later are trained.
    """
    frozen = Frozen.of(state)
    trained = flatten_dict(frozen.trained(state.params), sep="/")
    added = {path: np.array(weight) for path, weight in trained.items() if chosen(path)}
    return state.with_records(Frozen((*frozen.parts, Part(label, added)))) if added else state
