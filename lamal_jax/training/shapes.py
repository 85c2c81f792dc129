"""Choosing the few fixed shapes that a stage's batches are packed into."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifelong_jax.backbones.layers import Architecture
from lifelong_jax.devices import Devices
from lifelong_jax.training.packing import fill

MOST_SHAPES = 3
_ATTENTION_DOUBLES_COST_AT = 1024  # The row length at which a token costs twice its dense products.


class Shape(NamedTuple):
    """Each device works through `pieces` arrays of [rows, length] tokens, adding up their gradients."""

    pieces: int
    rows: int
    length: int

    @property
    def cost(self) -> float:
        return self.pieces * self.rows * self.length * (1 + self.length / _ATTENTION_DOUBLES_COST_AT)


@dataclass(frozen=True)
class Budget:
    """What the hardware makes worthwhile."""

    devices: int
    architecture: Architecture
    activation_bytes: float  # For one piece.
    size_bits: int  # Sizes keep this many leading bits: fewer share more programs, more pad less.
    compile_tokens: float  # Compiling a program takes as long as training on this many tokens.
    chunk: int  # The most positions that the output head takes at once.
    dispatch_tokens: int  # A step on fewer may be over before the host has handed out the next.

    @classmethod
    def of(cls, devices: Devices, architecture: Architecture, activation_gb: float, frozen: bool) -> Budget:
        """With a `frozen` base, a token costs less to train on, and a program more to compile."""
        if devices.platform == "cpu":
            compile_tokens = 20_000 if frozen else 4000
            return cls(devices.count, architecture, 1e9 * (activation_gb or 1.5), 4, compile_tokens, 384, 0)
        memory = (devices.mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", 12e9)
        return cls(devices.count, architecture, 1e9 * activation_gb or memory / 3, 2, 2_000_000, 4096, 2048)

    def round_up(self, size: float, multiple: int = 1) -> int:
        unit = max(multiple, 1 << max(math.ceil(size).bit_length() - self.size_bits, 0))
        return max(math.ceil(size / unit), 1) * unit

    def row_bytes(self, length: int) -> int:
        """What the backward pass keeps of one row, roughly."""
        size = self.architecture
        hidden = size.hidden * (4 if size.gated else 2)
        return 4 * size.layers * length * (12 * size.width + hidden + 3 * size.heads * length)

    def remat(self, length: int) -> bool:
        """Recomputing adds a third to the work, so it waits until a single row is far over budget."""
        return self.row_bytes(length) > 2 * self.activation_bytes

    def shape(self, rows: int, longest: int) -> Shape:
        """At least `rows` rows for each device, in pieces that fit in memory."""
        length = self.round_up(longest, 8)
        pieces = math.ceil(rows / max(self.activation_bytes // self.row_bytes(length), 1))
        return Shape(pieces, math.ceil(rows / pieces), length)

    def batches_per_dispatch(self, shape: Shape) -> int:
        return 8 if math.prod(shape) < self.dispatch_tokens else 1

    def head_chunk(self, scored: float) -> int:
        """A size that covers a piece's usual count of scored positions in equal chunks."""
        return self.round_up(scored / max(math.ceil(scored / self.chunk), 1), 8)


def choose_shapes(lengths_UB: np.ndarray, budget: Budget, uses: float) -> list[Shape]:
    """Cheapest first: one shape that fits every batch, and others where they repay their compilation.

    Args:
        lengths_UB: The lengths of the sequences in each of U batches, padded with zeros.
        budget: What the hardware makes worthwhile.
        uses: How many of the stage's batches each of these stands for.
    """
    most_rows = math.ceil(lengths_UB.shape[1] / budget.devices)
    needed: dict[int, np.ndarray] = {}  # For a count of rows, the length that each batch needs.

    def lengths_for(rows: int) -> np.ndarray:
        if rows not in needed:
            needed[rows] = fill(lengths_UB, rows * budget.devices).longest_U
        return needed[rows]

    candidates = {
        budget.shape(rows, longest)
        for rows in {budget.round_up(count) for count in range(1, most_rows + 1)}
        for longest in np.unique(lengths_for(rows)).tolist()
    }
    costs = {
        shape: np.where(lengths_for(shape.pieces * shape.rows) <= shape.length, shape.cost, np.inf)
        for shape in sorted(candidates)
    }
    chosen: list[Shape] = []
    paid = np.full(len(lengths_UB), np.inf)
    while len(chosen) < MOST_SHAPES:
        best = min(costs, key=lambda shape: np.minimum(paid, costs[shape]).sum())
        cheaper = np.minimum(paid, costs[best])
        if chosen and (paid - cheaper).sum() * uses <= budget.compile_tokens:
            break
        chosen, paid = [*chosen, best], cheaper
    return sorted(chosen, key=lambda shape: shape.cost)
