"""A stage's training batches: new rows mixed with exemplars, packed, several updates to a dispatch.

Where each length lies is planned once. An epoch only shuffles utterances among places of their length,
so every epoch has the same shapes, and nearly all of a stage runs in one compiled program.

Axes: as in `lanes`, and D devices, W the embedding rows that an update reads.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from cl_lstm_jax.text.lanes import Layout, Packed, arrange, pack
from cl_lstm_jax.text.lexicon import NO_LABEL, UNKNOWN, Encoded
from lifelong_jax.learner import Batch, LazyBatches
from lifelong_jax.training.dispatch import Stacked
from lifelong_jax.training.packing import EMPTY, deal, doublings

UPDATES_PER_DISPATCH = 32
USUAL_LENGTH = 6  # Times the mean length. Batches with a longer utterance get longer, fewer lanes.


class Update(NamedTuple):
    """The input of one update."""

    packed: Packed  # Its features are places in `rows_W`.
    rows_W: Any  # The rows of the embedding table that it reads.


def repeats(task_sizes: Sequence[int], exemplars: int, config: ConfigDict) -> np.ndarray:
    """How often an epoch shows each row: those of the stage's tasks, and then the exemplars."""
    times = [max(1, round(config.min_epoch_examples / size)) for size in task_sizes]
    replayed = np.dot(times, task_sizes) * config.replay_share / (1 - config.replay_share)
    return np.repeat([*times, max(1, round(replayed / max(1, exemplars)))], [*task_sizes, exemplars])


class Plan:
    """Makes each epoch's batches, in which row b of `rows` is shown `repeats_B[b]` times."""

    def __init__(self, rows: Encoded, repeats_B: np.ndarray, config: ConfigDict, devices: int) -> None:
        self.rows, self.devices = rows, devices
        self.shown = np.repeat(np.arange(len(repeats_B)), repeats_B)
        self.lengths = rows.lengths_B[self.shown]
        self.updates = math.ceil(len(self.shown) / config.batch_size)
        counts = np.bincount(rows.features_NF.ravel())
        rare = config.rare_word_dropout / np.maximum(counts + config.rare_word_dropout, 1)
        self.keep_probability = ((1 - config.word_dropout) * (1 - rare)).astype(np.float32)

        members_UB = deal(np.arange(len(self.shown)), self.lengths, self.updates)
        longest_U = self.lengths[members_UB[:, 0]]
        size_U = doublings(longest_U, USUAL_LENGTH * self.lengths.mean())
        self.layouts = []
        for size in np.unique(size_U):
            members = members_UB[size_U == size]
            tokens = self.lengths[members[members != EMPTY]].sum() / len(members)
            lanes = max(1, int(tokens // longest_U[size_U == size].max()))
            self.layouts.append(arrange(members, self.lengths, lanes))

    def epoch(self, rng: Callable[..., np.random.Generator]) -> Sequence[Batch]:
        """`rng(*numbers)` gives random numbers that depend on nothing but the epoch and `numbers`."""
        shuffle = rng(0)
        row_at = np.full(len(self.shown) + 1, EMPTY)  # The last entry keeps empty places empty.
        by_length = np.argsort(self.lengths, kind="stable")
        row_at[by_length] = self.shown[np.lexsort((shuffle.random(len(self.shown)), self.lengths))]
        parts = []
        for layout in self.layouts:
            order = shuffle.permutation(len(layout.members_UB))
            layout = Layout(
                row_at[layout.members_UB[order]], layout.lane_UB[order], layout.first_UB[order], *layout[3:]
            )
            count = math.ceil(len(order) / math.ceil(len(order) / UPDATES_PER_DISPATCH))
            parts += [layout.take(start, count) for start in range(0, len(order), count)]
        order = shuffle.permutation(len(parts))
        return LazyBatches(len(parts), lambda index: self._batch(parts[order[index]], rng(1 + index)))

    def _batch(self, layout: Layout, rng: np.random.Generator) -> Batch:
        packed = pack(self.rows, layout)
        features_UTRF = packed.features_TRF
        kept = rng.random(features_UTRF.shape, np.float32) < self.keep_probability[features_UTRF]
        rows_UW, places_UTRF = _distinct(np.where(kept, features_UTRF, UNKNOWN), len(self.keep_probability))
        real_UB = layout.members_UB != EMPTY
        updates = Update(
            _share_lanes(packed._replace(features_TRF=places_UTRF), self.devices),
            np.broadcast_to(rows_UW, (self.devices, *rows_UW.shape)),
        )
        count = np.full(self.devices, real_UB.any(1).sum(), np.int32)
        return Batch(Stacked(count, updates), int(real_UB.sum()))


def _distinct(features_UTRF: np.ndarray, words: int) -> tuple[np.ndarray, np.ndarray]:
    """Each update's distinct embedding rows, padded with EMPTY, and each feature's place among them."""
    features_UN = features_UTRF.reshape(len(features_UTRF), -1)
    order_UN = features_UN.argsort(1)
    sorted_UN = np.take_along_axis(features_UN, order_UN, 1)
    rank_UN = (np.diff(sorted_UN, prepend=sorted_UN[:, :1]) > 0).cumsum(1, dtype=np.int32)
    rows_UW = np.full((len(features_UN), min(words, features_UN.shape[1])), EMPTY, np.int32)
    places_UN = np.empty_like(rank_UN)
    np.put_along_axis(rows_UW, rank_UN, sorted_UN, 1)
    np.put_along_axis(places_UN, order_UN, rank_UN, 1)
    return rows_UW, places_UN.reshape(features_UTRF.shape)


def _share_lanes(packed: Packed, devices: int) -> Packed:
    """Gives each device an equal number of lanes, and the intents of the utterances in them."""
    lanes = packed.carry_TR.shape[2]
    each = math.ceil(lanes / devices)

    def split(grid: np.ndarray, padding: int) -> np.ndarray:
        widths = [(0, each * devices - lanes if axis == 2 else 0) for axis in range(grid.ndim)]
        return np.stack(np.split(np.pad(grid, widths, constant_values=padding), devices, axis=2))

    own_DUB = packed.lane_B // each == np.arange(devices)[:, None, None]
    return Packed(
        split(packed.features_TRF, 0),
        split(packed.carry_TR, 0),
        split(packed.tags_TR, NO_LABEL),
        packed.lane_B % each * own_DUB,
        packed.first_B * own_DUB,
        packed.last_B * own_DUB,
        np.where(own_DUB, packed.intents_B, NO_LABEL),
        None if packed.vectors_TRW is None else split(packed.vectors_TRW, 0),
    )
