"""A stage's examples as batches of packed rows.

Axes: P pieces, R rows, L positions, C chunks, S positions in a chunk, Q sequences, X their tokens.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamal_jax.formats import ANS_WEIGHT, NO_OPENING, Corpus, Format, Sequences, sequences
from lamal_jax.shapes import Budget, Shape, choose_shapes, fill

_WINDOW = 32  # Batches among which examples are dealt.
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


def deal(lengths_N: np.ndarray, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Shuffles the examples into batches of near-equal token counts, so that one shape fits them tightly."""
    order_N = rng.permutation(len(lengths_N))
    whole = len(order_N) - len(order_N) % batch_size
    batches: list[np.ndarray] = []
    for start in range(0, whole, _WINDOW * batch_size):
        window = order_N[start : min(start + _WINDOW * batch_size, whole)]
        rounds = window[np.argsort(-lengths_N[window], kind="stable")].reshape(batch_size, -1)
        totals = np.zeros(rounds.shape[1])
        for examples in rounds:  # The longest example left goes to the lightest batch.
            examples[np.argsort(totals, kind="stable")] = examples.copy()
            totals += lengths_N[examples]
        batches.extend(rng.permutation(rounds.T))
    return batches + [order_N[whole:]] * (whole < len(order_N))


class Packer:
    """Which examples share a batch depends on the seed alone, not on the devices."""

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
        batches = [batch for epoch in range(planned) for batch in self.epoch(epoch)]
        # In a long stage a sample stands for the rest, along with the batch of the longest example.
        sample = [*batches[:count], max(batches, key=lambda batch: self._lengths(batch).max())]
        uses = epochs * self.batches_per_epoch / len(sample)
        self.shapes = choose_shapes([self._lengths(batch).tolist() for batch in sample], budget, uses)
        answers_N = corpus.lengths_N - corpus.prompts_N
        scored = [
            (corpus.lengths_N[batch.example_Q] * batch.lm_Q + answers_N[batch.example_Q] * ~batch.lm_Q).sum()
            for batch in sample
        ]
        self._usually_scored = float(np.quantile(scored, 0.97))

    def epoch(self, epoch: int) -> list[Sequences]:
        rng = self._rng(epoch)
        batches = deal(self._corpus.lengths_N, self._batch_size, rng)
        every = sequences(self._corpus, self._form, self._lm, rng)
        return [Sequences(*(field[batch].ravel() for field in every)) for batch in batches]

    def _lengths(self, batch: Sequences) -> np.ndarray:
        """EOS is never read, and an opening token is never predicted."""
        return self._corpus.lengths_N[batch.example_Q] - (batch.opening_Q == NO_OPENING)

    def _place(self, lengths: Sequence[int]) -> tuple[Shape, np.ndarray]:
        """The cheapest shape that fits, and where each sequence starts in the flattened rows."""
        for shape in self.shapes:
            rows, columns, longest = fill(lengths, self._budget.devices * shape.pieces * shape.rows)
            if longest <= shape.length:
                break
        else:  # Heavier than any batch that was planned for.
            shape = shape._replace(length=1 << (longest - 1).bit_length())
        return shape, np.array(rows) * shape.length + columns

    def pack(self, batch: Sequences) -> Packed:
        corpus, vocabulary = self._corpus, self._form.vocabulary
        lengths_Q = self._lengths(batch)
        shape, offsets_Q = self._place(lengths_Q.tolist())
        spread = functools.partial(np.repeat, repeats=lengths_Q)

        position_X = np.arange(lengths_Q.sum()) - spread(np.cumsum(lengths_Q) - lengths_Q)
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
