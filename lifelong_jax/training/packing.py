"""Packing sequences end to end into rows of a fixed shape, so that little padding is computed.

Axes: U batches, B sequences of a batch, R rows of a batch.
"""

from typing import NamedTuple

import numpy as np

EMPTY = -1  # A place in a batch that holds no sequence.


class Places(NamedTuple):
    """Where `fill` has put each sequence."""

    row_UB: np.ndarray
    start_UB: np.ndarray  # The position in its row.
    longest_U: np.ndarray  # The length of each batch's fullest row.


def deal(members: np.ndarray, lengths: np.ndarray, batches: int, greedy: bool = False) -> np.ndarray:
    """Deals sequences into batches of near-equal token counts, so that one shape fits them all tightly.

    Args:
        members: The sequences to deal, as indices into `lengths`.
        lengths: Every sequence's number of tokens.
        batches: How many batches to make.
        greedy: Gives the longest sequence left to the lightest batch, and does not just deal to and fro. It
            is slower, and tighter where batches are small and lengths far apart.

    Returns:
        The members as [U, B], each batch's longest first, with EMPTY where the last round ran out.
    """
    ordered = members[np.argsort(-lengths[members], kind="stable")]
    members_BU = np.pad(ordered, (0, -len(ordered) % batches), constant_values=EMPTY).reshape(-1, batches)
    if not greedy:
        members_BU[1::2] = members_BU[1::2, ::-1]
        return members_BU.T
    lengths_BU, totals_U = np.where(members_BU == EMPTY, 0, lengths[members_BU]), np.zeros(batches, np.int64)
    for members_U, lengths_U in zip(members_BU, lengths_BU, strict=True):
        lightest_U = totals_U.argsort(kind="stable")
        members_U[lightest_U] = members_U.copy()
        totals_U[lightest_U] += lengths_U
    return members_BU.T


def fill(lengths_UB: np.ndarray, rows: int) -> Places:
    """Puts each batch's sequences, longest first, in the emptiest of its `rows`. Padding has length 0."""
    row_UB, start_UB = np.zeros((2, *lengths_UB.shape), np.int32)
    filled_UR, batch_U = np.zeros((len(lengths_UB), rows), np.int32), np.arange(len(lengths_UB))
    order_UB = np.argsort(-lengths_UB, axis=1, kind="stable")
    for turn, length_U in enumerate(np.take_along_axis(lengths_UB, order_UB, 1).T):
        row_UB[:, turn] = row_U = filled_UR.argmin(1)
        start_UB[:, turn] = start_U = filled_UR[batch_U, row_U]
        filled_UR[batch_U, row_U] = start_U + length_U
    turn_UB = order_UB.argsort(1)
    row_UB, start_UB = (np.take_along_axis(one, turn_UB, 1) for one in (row_UB, start_UB))
    return Places(row_UB, start_UB, filled_UR.max(1))


def ranges(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """The ranges with these starts and lengths, end to end: the place of every token of packed sequences."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def doublings(lengths: np.ndarray | int, usual: float) -> np.ndarray:
    """How often `usual` must double to reach each length. Rounding up by this keeps shapes few."""
    ratios: np.ndarray = np.asarray(np.maximum(lengths / usual, 1))
    return np.ceil(np.log2(ratios)).astype(int)


def per_device(array: np.ndarray, devices: int, rows: int = 0) -> np.ndarray:
    """`array` as [device, row, ...], with zeros after its own rows to make at least `rows` in all."""
    rows = max(rows, len(array))
    padded = np.pad(array, [(0, rows + -rows % devices - len(array)), *[(0, 0)] * (array.ndim - 1)])
    return padded.reshape(devices, -1, *array.shape[1:])
