"""Hands a lesson's batches to the devices, several at once where one is too little work."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np

from lifelong_jax.devices import SPLIT
from lifelong_jax.learner import Batch, Lesson
from lifelong_jax.placement import Placement
from lifelong_jax.step import Metrics, Step, TrainState, Tree


class Dispatcher:
    def __init__(self, lesson: Lesson, placement: Placement, state: TrainState) -> None:
        self._devices, self._size = placement.devices, lesson.batches_per_dispatch
        self._constants = placement.put(lesson.constants)
        self._one = placement.compile(lesson.step, state)
        self._several = placement.compile(_scanned(lesson.step), state)

    def groups(self, batches: Iterable[Batch]) -> Iterator[Sequence[Batch]]:
        """In order: full groups of one shape, and the rest singly, so that a shape has two programs."""
        for _, alike in itertools.groupby(batches, lambda batch: jax.tree.map(np.shape, batch.arrays)):
            for group in itertools.batched(alike, self._size, strict=False):
                yield from [group] if len(group) == self._size else ([batch] for batch in group)

    def run(self, state: TrainState, group: Sequence[Batch]) -> tuple[TrainState, Metrics]:
        """Each metric has one value for each batch. The state is donated."""
        step, arrays = self._one, group[0].arrays
        if len(group) > 1:
            step = self._several
            arrays = jax.tree.map(lambda *each: np.stack(each, axis=1), *(batch.arrays for batch in group))
        placed = self._devices.put(arrays, SPLIT)
        if self._devices.platform == "cpu":  # There, a queued step already holds its working memory.
            state.step.block_until_ready()
        return step(state, placed, self._constants)


@functools.lru_cache(maxsize=4)
def _scanned(step: Step) -> Step:
    def steps(state: TrainState, batches: Tree, constants: Tree) -> tuple[TrainState, Metrics]:
        return jax.lax.scan(lambda state, batch: step(state, batch, constants), state, batches)

    return steps
