"""Packs utterances end to end into lanes of equal length, so that little padding is computed.

Axes: U batches, B utterances of a batch, T time, R lanes, F features of a token.
"""

from typing import Any, NamedTuple

import numpy as np

from cl_lstm_jax.lexicon import NO_LABEL, UNKNOWN, Encoded

EMPTY = -1  # A place in a batch that holds no utterance.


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
        return batch, runs(self.first_UB[real_UB], lengths), lane


class Packed(NamedTuple):
    """One batch as the network reads it. On the host, its arrays have more leading axes."""

    features_TRF: Any
    carry_TR: Any  # 1 where the token before belongs to the same utterance.
    tags_TR: Any
    lane_B: Any
    first_B: Any
    last_B: Any
    intents_B: Any


def doublings(lengths: np.ndarray | int, usual: float) -> np.ndarray:
    """How often `usual` must double to reach each length. A long row gets a shape of its own by this."""
    return np.ceil(np.log2(np.maximum(lengths / usual, 1))).astype(int)


def deal(members: np.ndarray, lengths: np.ndarray, batches: int) -> np.ndarray:
    """Deals utterances out longest first, to and fro, so that all batches get nearly as many tokens."""
    ordered = members[np.argsort(-lengths[members], kind="stable")]
    members_BU = np.pad(ordered, (0, -len(ordered) % batches), constant_values=EMPTY).reshape(-1, batches)
    members_BU[1::2] = members_BU[1::2, ::-1]
    return members_BU.T


def arrange(members_UB: np.ndarray, lengths: np.ndarray, lanes: int) -> Layout:
    """Puts each batch's utterances in turn on its shortest lane."""
    lengths_UB = np.where(members_UB == EMPTY, 0, lengths[members_UB])
    lane_UB, first_UB = np.zeros((2, *members_UB.shape), np.int32)
    filled_UR, batch_U = np.zeros((len(members_UB), lanes), np.int32), np.arange(len(members_UB))
    for place in range(members_UB.shape[1]):
        lane_UB[:, place] = lane_U = filled_UR.argmin(1)
        first_UB[:, place] = filled_UR[batch_U, lane_U]
        filled_UR[batch_U, lane_U] += lengths_UB[:, place]
    return Layout(members_UB, lane_UB, first_UB, int(filled_UR.max()), lanes)


def runs(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """The ranges of these starts and lengths, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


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
    tokens, cells = runs(rows.starts_B[members], lengths), layout.cells(lengths)

    def grid(values: np.ndarray, padding: float) -> np.ndarray:
        filled = np.full((len(real_UB), layout.steps, layout.lanes, *values.shape[1:]), padding, values.dtype)
        filled[cells] = values
        return filled

    return Packed(
        grid(rows.features_NF[tokens], UNKNOWN),
        grid((runs(0, lengths) > 0).astype(np.float32), 0),
        grid(rows.tags_N[tokens], NO_LABEL),
        lane_UB,
        first_UB,
        first_UB + lengths_UB - real_UB,
        np.where(real_UB, rows.intents_B[layout.members_UB], NO_LABEL),
    )
