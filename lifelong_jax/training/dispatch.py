"""Hands a lesson's batches to the devices, several in one dispatch where one is too little work."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lifelong_jax.devices import SHARDED
from lifelong_jax.learner import Batch, Lesson
from lifelong_jax.state import Tree
from lifelong_jax.step import Metrics, Step, TrainState, replicated
from lifelong_jax.training.sharding import StateSharding


class Stacked(NamedTuple):
    """Several batches of one shape: the input of a step that `in_sequence` has made."""

    count: Any  # How many of them are real. The rest only keep the shape, and are skipped.
    batches: Tree  # On the host, every array is [device, batch, ...].


@functools.lru_cache(maxsize=4)
def in_sequence(step: Step) -> Step:
    """A step that runs `step` on each real batch of a `Stacked`, and gives the mean of their metrics."""

    def steps(state: TrainState, stacked: Stacked, constants: Tree) -> tuple[TrainState, Metrics]:
        @functools.partial(jax.jit, inline=True)  # So that it is traced once for its shapes and the loop.
        def one(state: TrainState, index: jax.Array) -> tuple[TrainState, Metrics]:
            return step(state, jax.tree.map(lambda array: array[index], stacked.batches), constants)

        def advance(index: jax.Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            state, metrics = one(carry[0], index)
            return state, jax.tree.map(jnp.add, carry[1], metrics)

        count, first = replicated(stacked.count), jnp.int32(0)
        zeros = jax.tree.map(jnp.zeros_like, one.eval_shape(state, first)[1])
        state, totals = jax.lax.fori_loop(first, count, advance, (state, zeros))
        return state, {name: total / count for name, total in totals.items()}

    return steps


class Dispatcher:
    """Runs a lesson's step on all devices, `lesson.batches_per_dispatch` batches at a time."""

    def __init__(self, lesson: Lesson, sharding: StateSharding, state: TrainState) -> None:
        self._devices, self._size = sharding.devices, lesson.batches_per_dispatch
        self._constants = sharding.put(lesson.constants)
        self._step = sharding.compile(lesson.step if self._size == 1 else in_sequence(lesson.step), state)

    def groups(self, batches: Iterable[Batch]) -> Iterator[Sequence[Batch]]:
        """The batches in order, in groups of one shape that `run` takes."""
        for _, alike in itertools.groupby(batches, lambda batch: jax.tree.map(np.shape, batch.arrays)):
            yield from itertools.batched(alike, self._size, strict=False)

    def run(self, state: TrainState, group: Sequence[Batch]) -> tuple[TrainState, Metrics]:
        """The state after the group's updates, and their mean metrics. `state` is donated."""
        arrays = group[0].arrays
        if self._size > 1:
            padded = [batch.arrays for batch in group] + [arrays] * (self._size - len(group))
            count = np.full(self._devices.count, len(group), np.int32)
            arrays = Stacked(count, jax.tree.map(lambda *each: np.stack(each, axis=1), *padded))
        placed = self._devices.put(arrays, SHARDED)
        if self._devices.platform == "cpu":  # There, a queued step already holds its working memory.
            state.step.block_until_ready()
        return self._step(state, placed, self._constants)
