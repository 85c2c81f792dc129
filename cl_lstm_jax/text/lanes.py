"""Packs utterances end to end into lanes of equal length, so that little padding is computed.

Axes: U batches, B utterances of a batch, T time, R lanes, F features of a token.
"""

from typing import Any, NamedTuple

import numpy as np

from cl_lstm_jax.text.lexicon import NO_LABEL, UNKNOWN, Encoded
from lifelong_jax.training.packing import EMPTY, fill, ranges


class Layout(NamedTuple):
    """Where each utterance of some batches lies."""

    members_UB: np.ndarray
    lane_UB: np.ndarray
    first_UB: np.ndarray
    steps: int
    lanes: int

    def take(self, start: int, count: int) -> Layout:
        """`count` batches from `start` on, with empty ones past the end."""
        parts = (array_UB[start : start + count] for array_UB in self[:3])
        members_UB, lane_UB, first_UB = (
            np.pad(part, ((0, count - len(part)), (0, 0)), constant_values=EMPTY) for part in parts
        )
        return Layout(members_UB, lane_UB, first_UB, self.steps, self.lanes)

    def cells(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The batch, time and lane of every token, given the lengths of the members in order."""
        real_UB = self.members_UB != EMPTY
        batch, lane = (np.repeat(index, lengths) for index in (real_UB.nonzero()[0], self.lane_UB[real_UB]))
        return batch, ranges(self.first_UB[real_UB], lengths), lane


class Packed(NamedTuple):
    """One batch as the network reads it. On the host, its arrays have more leading axes."""

    features_TRF: Any
    carry_TR: Any  # 1 where the token before belongs to the same utterance.
    tags_TR: Any
    lane_B: Any
    first_B: Any
    last_B: Any
    intents_B: Any
    vectors_TRW: Any = None  # As in `Encoded`.


def arrange(members_UB: np.ndarray, lengths: np.ndarray, lanes: int) -> Layout:
    """Lays out batches, whose members are indices into `lengths`, on so many `lanes`."""
    lane_UB, first_UB, longest_U = fill(np.where(members_UB == EMPTY, 0, lengths[members_UB]), lanes)
    return Layout(members_UB, lane_UB, first_UB, int(longest_U.max()), lanes)


def pack(rows: Encoded, layout: Layout) -> Packed:
    """The layout's batches, along a leading axis."""
    real_UB = layout.members_UB != EMPTY
    members, lane_UB, first_UB = (
        layout.members_UB[real_UB],
        layout.lane_UB * real_UB,
        layout.first_UB * real_UB,
    )
    lengths_UB = rows.lengths_B[layout.members_UB] * real_UB
    lengths = lengths_UB[real_UB]
    tokens, cells = ranges(rows.starts_B[members], lengths), layout.cells(lengths)

    def grid(values: np.ndarray, padding: float) -> np.ndarray:
        filled = np.full((len(real_UB), layout.steps, layout.lanes, *values.shape[1:]), padding, values.dtype)
        filled[cells] = values
        return filled

    return Packed(
        grid(rows.features_NF[tokens], UNKNOWN),
        grid((ranges(0, lengths) > 0).astype(np.float32), 0),
        grid(rows.tags_N[tokens], NO_LABEL),
        lane_UB,
        first_UB,
        first_UB + lengths_UB - real_UB,
        np.where(real_UB, rows.intents_B[layout.members_UB], NO_LABEL),
        None if rows.vectors_NW is None else grid(rows.vectors_NW[tokens], 0),
    )
