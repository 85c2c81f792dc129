"""A stage's examples as batches of packed rows.

Axes: U batches, R rows, L positions, C chunks, S positions in a chunk, Q sequences, X their tokens.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamal_jax.text.formats import ANS_WEIGHT, NO_OPENING, Corpus, Format, Sequences, sequences
from lamal_jax.training.shapes import Budget, Shape, choose_shapes
from lifelong_jax.learner import Batch, LazyBatches
from lifelong_jax.training.packing import deal, fill, ranges

_WINDOW = 32  # Batches among which examples are dealt.
_PLACED_AT_ONCE = 128  # Batches.
_PLANNING_SEQUENCES = 30_000


class Packed(NamedTuple):
    """One piece. In a batch every array has [device, piece] before these axes."""

    tokens_RL: Any
    positions_RL: Any
    scored_CS: Any  # Indices into the flattened rows.
    targets_CS: Any
    # Each term's weights add up to 1 over the whole batch, so the devices' losses need only be summed.
    qa_weights_CS: Any
    lm_weights_CS: Any


def shuffled_batches(lengths_N: np.ndarray, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each example's index once, in batches of near-equal token counts. Only the last may be short."""
    order_N = rng.permutation(len(lengths_N))
    whole = len(order_N) - len(order_N) % batch_size
    batches: list[np.ndarray] = []
    for start in range(0, whole, _WINDOW * batch_size):
        window = order_N[start : min(start + _WINDOW * batch_size, whole)]
        batches.extend(rng.permutation(deal(window, lengths_N, len(window) // batch_size, greedy=True)))
    return batches + ([order_N[whole:]] if whole < len(order_N) else [])


class Packer:
    """Makes each epoch's batches of a corpus. Which examples share one does not depend on the devices."""

    def __init__(
        self,
        corpus: Corpus,
        form: Format,
        lm: bool,
        batch_size: int,
        epochs: int,
        budget: Budget,
        rng: Callable[[int], np.random.Generator],
    ) -> None:
        self._corpus, self._starts_N, self._form, self._lm = corpus, corpus.starts_N, form, lm
        self._batch_size, self._budget, self._rng = batch_size, budget, rng
        self.batches_per_epoch = math.ceil(len(corpus) / batch_size)

        count = max(_PLANNING_SEQUENCES // batch_size, 8)
        planned = min(epochs, math.ceil(count / self.batches_per_epoch))
        batches = [batch for epoch in range(planned) for batch in self._sequences(epoch)]
        # In a long stage a sample stands for the rest, along with the batch of the longest example.
        sample = [*batches[:count], max(batches, key=lambda batch: self._lengths(batch).max())]
        uses = epochs * self.batches_per_epoch / len(sample)
        self.shapes = choose_shapes(self._padded_lengths(sample), budget, uses)
        answers_N = corpus.lengths_N - corpus.prompts_N
        scored = [
            (corpus.lengths_N[batch.example_Q] * batch.lm_Q + answers_N[batch.example_Q] * ~batch.lm_Q).sum()
            for batch in sample
        ]
        self._usually_scored = float(np.quantile(scored, 0.97))

    def epoch(self, epoch: int) -> Sequence[Batch]:
        """The epoch's batches, whose arrays are `Packed`. Each is made when it is asked for."""
        batches, size = self._sequences(epoch), self._batch_size
        placed = functools.lru_cache(1)(lambda first: self._place(batches[first : first + _PLACED_AT_ONCE]))

        def batch(index: int) -> Batch:
            shape, offsets_Q = placed(index - index % _PLACED_AT_ONCE)[index % _PLACED_AT_ONCE]
            return Batch(
                self._pack(batches[index], shape, offsets_Q), min(size, len(self._corpus) - index * size)
            )

        return LazyBatches(len(batches), batch)

    def _sequences(self, epoch: int) -> list[Sequences]:
        rng = self._rng(epoch)
        batches = shuffled_batches(self._corpus.lengths_N, self._batch_size, rng)
        every = sequences(self._corpus, self._form, self._lm, rng)
        return [Sequences(*(field[batch].ravel() for field in every)) for batch in batches]

    def _lengths(self, batch: Sequences) -> np.ndarray:
        """The positions that each sequence takes. EOS is never read, and an opening token is."""
        return self._corpus.lengths_N[batch.example_Q] - (batch.opening_Q == NO_OPENING)

    def _padded_lengths(self, batches: Sequence[Sequences]) -> np.ndarray:
        lengths_UQ = np.zeros((len(batches), max(len(batch.example_Q) for batch in batches)), np.int32)
        for lengths_Q, batch in zip(lengths_UQ, batches, strict=True):
            lengths_Q[: len(batch.example_Q)] = self._lengths(batch)
        return lengths_UQ

    def _place(self, batches: Sequence[Sequences]) -> dict[int, tuple[Shape, np.ndarray]]:
        """Each batch's cheapest shape that fits, and where its sequences start in the flattened rows."""
        lengths_UQ = self._padded_lengths(batches)
        placed: dict[int, tuple[Shape, np.ndarray]] = {}
        for shape in self.shapes:
            left = [index for index in range(len(batches)) if index not in placed]
            places = fill(lengths_UQ[left], self._budget.devices * shape.pieces * shape.rows) if left else ()
            for index, row_Q, start_Q, longest in zip(left, *places, strict=True):
                fits = longest <= shape.length
                if fits or shape == self.shapes[-1]:  # A batch may be heavier than any that was planned for.
                    own = shape if fits else shape._replace(length=1 << int(longest - 1).bit_length())
                    placed[index] = own, (row_Q * own.length + start_Q)[: len(batches[index].example_Q)]
        return placed

    def _pack(self, batch: Sequences, shape: Shape, offsets_Q: np.ndarray) -> Packed:
        corpus, vocabulary = self._corpus, self._form.vocabulary
        lengths_Q = self._lengths(batch)
        spread = functools.partial(np.repeat, repeats=lengths_Q)

        position_X = ranges(0, lengths_Q)
        opening_X = spread(batch.opening_Q)
        index_X = position_X + (opening_X == NO_OPENING)  # Of the target, within its example.
        source_X = spread(self._starts_N[batch.example_Q]) + index_X
        target_X = corpus.tokens[source_X]
        token_X = np.where(index_X == 0, opening_X, corpus.tokens[source_X - 1])
        qa_X = spread(batch.qa_Q) * (index_X >= spread(corpus.prompts_N[batch.example_Q]))
        lm_X = spread(batch.lm_Q) * np.where(target_X == vocabulary.ans, ANS_WEIGHT, 1.0)

        pieces, piece_size = self._budget.devices * shape.pieces, shape.rows * shape.length
        place_X = spread(offsets_Q) + position_X
        scored = np.flatnonzero(qa_X + lm_X)
        scored = scored[np.argsort(place_X[scored])]
        piece_of, index_in_piece = np.divmod(place_X[scored], piece_size)
        chunk = self._budget.head_chunk(min(self._usually_scored / pieces, piece_size))
        chunks = math.ceil(piece_size / chunk)
        slot = piece_of * chunks * chunk + np.arange(len(scored)) - np.searchsorted(piece_of, piece_of)

        def scatter(values: np.ndarray, at: np.ndarray, dtype: type, *axes: int) -> np.ndarray:
            array: np.ndarray = np.zeros(pieces * math.prod(axes), dtype)
            array[at] = values
            return array.reshape(self._budget.devices, shape.pieces, *axes)

        return Packed(
            *(scatter(x, place_X, np.int32, shape.rows, shape.length) for x in (token_X, position_X)),
            *(scatter(x, slot, np.int32, chunks, chunk) for x in (index_in_piece, target_X[scored])),
            *(scatter(x[scored] / max(x.sum(), 1), slot, np.float32, chunks, chunk) for x in (qa_X, lm_X)),
        )
