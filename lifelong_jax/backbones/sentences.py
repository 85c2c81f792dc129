"""Encodes texts with a frozen sentence encoder, packed end to end, on all devices.

Axes: as in `layers`, and B texts, N words, K the layers that are kept.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tokenizers import Tokenizer

from lifelong_jax.backbones import families
from lifelong_jax.backbones.interface import Encoder
from lifelong_jax.backbones.sentence_model import SentenceModel
from lifelong_jax.devices import REPLICATED, SHARDED, Devices, fetch
from lifelong_jax.state import Tree
from lifelong_jax.text.words import join
from lifelong_jax.training.packing import doublings, fill, per_device, ranges

type Words = Sequence[str]

DEPTHS = (1 / 3, 2 / 3, 1)  # Of the layers that are kept. Middle ones know wording that the last has dropped.
WORD_LAYERS = [0, 1]  # Those of them that make a word's vector.
_SHORTEST_ROW, _USUAL_ROW = 16, 64
_CPU_TOKENS, _ACCELERATOR_TOKENS = 1024, 16_384  # In one dispatch.
_TEXTS_AT_ONCE = 2048


class Vectors(NamedTuple):
    """What the encoder makes of one text."""

    pooled_KD: np.ndarray  # The last is the model's own embedding of the text.
    words_NW: np.ndarray | None  # Each word's first token, as float16.


class SentenceEncoder:
    """Runs one model. `params` are its frozen weights."""

    def __init__(self, model: SentenceModel, params: Tree, devices: Devices) -> None:
        self.model, self._devices, self.params = model, devices, devices.put(params)
        backbone = families.build(model.config, Encoder)
        self.width = backbone.architecture.width
        self._program = _program(backbone, devices)
        self._tokenizer = Tokenizer.from_str(model.tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(model.longest)

    def encode(self, texts: Sequence[Words], with_words: bool = False) -> list[Vectors]:
        """A text that is too long is pooled over its opening, and its later words are read in windows."""
        chunks = itertools.batched(texts, _TEXTS_AT_ONCE, strict=False)
        return [found for chunk in chunks for found in self._encode(chunk, with_words)]

    def _encode(self, texts: Sequence[Words], with_words: bool) -> Iterator[Vectors]:
        if self.model.lowercase:
            texts = [[word.lower() for word in words] for words in texts]
        typed, starts = zip(*(join(words, self.model.prefix) for words in texts), strict=True)
        windows = [
            [first, *first.overflowing] if with_words else [first]
            for first in self._tokenizer.encode_batch(typed)
        ]
        states = iter(self._states([window.ids or [0] for each in windows for window in each]))
        for each, starts_N in zip(windows, starts, strict=True):
            own = list(itertools.islice(states, len(each)))
            pooled_KD = own[0].mean(0)
            if self.model.pooling != "mean":
                pooled_KD[-1] = own[0][0, -1] if self.model.pooling == "cls" else own[0][:, -1].max(0)
            words_NW = None
            if with_words:
                # Special tokens end at 0. A word that has no token takes the next, or else the last.
                ends = np.maximum.accumulate([end for window in each for _, end in window.offsets] or [0])
                first_N = np.minimum(np.searchsorted(ends, starts_N, side="right"), len(ends) - 1)
                words_NW = np.concatenate(own)[first_N][:, WORD_LAYERS].reshape(
                    -1, len(WORD_LAYERS) * self.width
                )
                words_NW = words_NW.astype(np.float16)
            yield Vectors(pooled_KD, words_NW)

    def _states(self, sequences: Sequence[Sequence[int]]) -> list[np.ndarray]:
        """Each sequence's states, [tokens, K, D]."""
        lengths_B, found = np.array([len(ids) for ids in sequences]), dict[int, np.ndarray]()
        size_B = doublings(lengths_B, _USUAL_ROW)
        for size in np.unique(size_B):
            members = np.flatnonzero(size_B == size).tolist()
            states = self._packed([sequences[member] for member in members], _USUAL_ROW << int(size))
            found |= dict(zip(members, states, strict=True))
        return [found[index] for index in range(len(sequences))]

    def _packed(self, sequences: Sequence[Sequence[int]], length: int) -> list[np.ndarray]:
        lengths_B, devices = np.array([len(ids) for ids in sequences]), self._devices
        length = min(length, _SHORTEST_ROW << int(doublings(int(lengths_B.sum()), _SHORTEST_ROW)))
        rows = math.ceil(lengths_B.sum() / length)
        while (places := fill(lengths_B[None], rows)).longest_U[0] > length:
            rows += math.ceil(rows / 50)
        starts_B = places.row_UB[0] * length + places.start_UB[0]
        tokens, positions = (
            np.full(rows * length, Encoder.padding, np.int32),
            np.zeros(rows * length, np.int32),
        )
        cells = ranges(starts_B, lengths_B)
        tokens[cells], positions[cells] = list(itertools.chain.from_iterable(sequences)), ranges(0, lengths_B)
        both_R2L = np.stack([tokens.reshape(rows, length), positions.reshape(rows, length)], axis=1)

        most = max(1, (_CPU_TOKENS if devices.platform == "cpu" else _ACCELERATOR_TOKENS) // length)
        running, done = [], 0
        while done < rows:
            # What is left after the bulk shape takes smaller ones, and so do the few texts of a request.
            left = math.ceil((rows - done) / devices.count)
            size = devices.count * next(size for size in (most, max(most // 4, 1), 2, 1) if size <= left)
            part = per_device(both_R2L[done : done + size], devices.count, size)
            running.append(self._program(self.params, devices.put(part, SHARDED)))
            done += size
        states = [row for one in running for row in fetch(one).reshape(-1, length, len(DEPTHS), self.width)]
        places_B = zip(
            places.row_UB[0].tolist(), places.start_UB[0].tolist(), lengths_B.tolist(), strict=True
        )
        return [states[row][start : start + count] for row, start, count in places_B]


@functools.lru_cache(maxsize=4)
def _program(backbone: Encoder, devices: Devices) -> Callable[[Tree, jax.Array], jax.Array]:
    def encode(params: Tree, both_R2L: jax.Array) -> jax.Array:
        states = backbone.layer_states(params, both_R2L[:, 0], both_R2L[:, 1])
        return jnp.stack([states[round(depth * backbone.architecture.layers)] for depth in DEPTHS], axis=2)

    return devices.map(encode, (REPLICATED, SHARDED), SHARDED)
