"""How much each weight matters to a task's answers: what EWC and MAS share in LAMAL."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from lamal_jax.text.formats import Corpus, Format
from lamal_jax.training.packing import Packed
from lifelong_jax import consolidation
from lifelong_jax.consolidation import Anchor
from lifelong_jax.devices import Devices
from lifelong_jax.learner import Batch
from lifelong_jax.state import State, Tree
from lifelong_jax.training.packing import per_device

_EXAMPLES_AT_ONCE = 8  # On each device.


def anchored(
    state: State,
    objective: Callable[[Tree, Packed, Tree], jax.Array],
    measure: Callable[[jax.Array], jax.Array],
    corpus: Corpus,
    form: Format,
    devices: Devices,
    base: Tree,
) -> State:
    """Anchors the state's weights, with the mean over `corpus` of `measure(gradient of objective)`."""
    measured = consolidation.importance(
        objective, measure, state.params, _one_by_one(corpus, form, devices.count), devices, base
    )
    return state.with_records(Anchor.at(state.params, measured, state.get(Anchor)))


def _one_by_one(corpus: Corpus, form: Format, devices: int) -> Iterator[Batch]:
    """Each example in a row of its own, in the QA format. A gradient per example rules out packing."""
    opening = [form.vocabulary.gen] if form.one_pass else []
    answers = 1 << int((corpus.lengths_N - corpus.prompts_N).max() - 1).bit_length()
    order_N, starts_N = np.argsort(corpus.lengths_N, kind="stable"), corpus.starts_N
    shortest, size = max(64, int(np.quantile(corpus.lengths_N, 0.5))), devices * _EXAMPLES_AT_ONCE
    for first in range(0, len(corpus), size):
        chosen = order_N[first : first + size]
        length = 1 << (max(int(corpus.lengths_N[chosen].max()), shortest) - 1).bit_length()
        tokens, positions = np.zeros((2, len(chosen), 1, length), np.int32)
        scored, targets = np.zeros((2, len(chosen), 1, answers), np.int32)
        weights = np.zeros((len(chosen), 1, answers), np.float32)
        for row, index in enumerate(chosen):
            whole = [*opening, *corpus.tokens[starts_N[index] :][: corpus.lengths_N[index]]]
            read, count = len(whole) - 1, corpus.lengths_N[index] - corpus.prompts_N[index]
            tokens[row, 0, :read], positions[row, 0, :read] = whole[:-1], range(read)
            scored[row, 0, :count], targets[row, 0, :count] = range(read - count, read), whole[-count:]
            weights[row, 0, :count] = 1
        arrays = Packed(tokens, positions, scored, targets, weights, None)
        yield Batch(jax.tree.map(lambda array: per_device(array, devices, size), arrays), len(chosen))
