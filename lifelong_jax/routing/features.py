"""A text as a fixed vector, in three blocks: an encoder's middle layers, Fourier features of its sentence
embedding, and hashed n-grams. Without an encoder, n-grams fill it all.

Stored statistics depend on every number here. Axes: B texts, F features, and as in `backbones/sentences`.
"""

import functools
import itertools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifelong_jax.backbones.sentences import DEPTHS, SentenceEncoder, Words
from lifelong_jax.routing import ngrams
from lifelong_jax.state import record

SIZE = 4096  # Half of a square of this many float32 is 34 MB.
_NGRAMS_BESIDE_ENCODER, _LEAST_FREQUENCIES = 1024, 512
_LAYER_WEIGHT, _NGRAM_WEIGHT, _NEXT_WEIGHT, _NEAR_WEIGHT = 0.9, 0.3, 0.7, 0.4
_NEAR = 7  # Words that are at most so far apart make a pair.
_LONGEST_WORD = 100  # Characters. The rest of a word gives no n-grams.

# Unrelated requests, model-written. How far apart an encoder puts them is its unit of distance.
_PROBES = (
    "wake me at seven tomorrow",
    "my card was charged twice",
    "how tall is the highest mountain in Africa",
    "play something by a jazz trio",
    "I would like to return these shoes",
    "is it going to snow this weekend",
    "thanks , that is all for today",
    "which trains leave for the airport after nine",
    "add rice and lemons to the shopping list",
    "the app crashes whenever I open a photo",
    "can I see a doctor on Friday",
    "what does this word mean in Spanish",
    "turn the bedroom lights off",
    "tell me a joke about cats",
    "please cancel my gym membership",
    "who won the match last night",
)


@record("feature_map")
@dataclass(frozen=True)
class FeatureMap:
    """Depends on the encoder alone, and on no task."""

    scales_K: np.ndarray  # Brings each layer of any encoder to the same spread. Empty without an encoder.
    frequencies_DH: np.ndarray  # Random directions. A cosine and a sine of each make a Gaussian kernel.

    @classmethod
    def of(cls, encoder: SentenceEncoder | None) -> FeatureMap:
        if encoder is None:
            return cls(np.zeros(0, np.float32), np.zeros((0, 0), np.float32))
        found = encoder.encode([probe.split() for probe in _PROBES])
        spread_K = np.sqrt(unit(np.stack([one.pooled_KD for one in found])).var(0, ddof=1).sum(1))
        width, rng = encoder.width, np.random.default_rng(0)
        count = max(_LEAST_FREQUENCIES, (SIZE - _NGRAMS_BESIDE_ENCODER - (len(DEPTHS) - 1) * width) // 2)
        # Orthogonal directions approximate the kernel better than independent ones (Yu et al. 2016).
        bases = [np.linalg.qr(rng.standard_normal((width, width))).Q for _ in range(-(-count // width))]
        frequencies_DH = np.hstack(bases)[:, :count] * np.sqrt(rng.chisquare(width, count))
        return cls(1 / np.maximum(spread_K, 1e-3), frequencies_DH.astype(np.float32))

    @property
    def has_encoder(self) -> bool:
        return bool(self.scales_K.size)

    def meaning(self, features_BF: np.ndarray) -> np.ndarray:
        """The Fourier features, or else the n-grams. A product of two rows says how alike the texts are."""
        return features_BF[:, : 2 * self.frequencies_DH.shape[1] or SIZE]

    def wording(self, features_BF: np.ndarray) -> np.ndarray:
        """The block of n-grams, with length 1 again."""
        return features_BF[:, -_NGRAMS_BESIDE_ENCODER:] / _NGRAM_WEIGHT if self.has_encoder else features_BF

    def __call__(self, texts: Sequence[Words], pooled: Sequence[np.ndarray]) -> np.ndarray:
        """[B, F], from the texts and, if there is an encoder, each one's `pooled_KD`."""
        if not self.has_encoder:
            return _hashed(texts, SIZE)
        layers_BKD = unit(np.stack(pooled)) * self.scales_K[:, None]
        angles_BH = layers_BKD[:, -1] @ self.frequencies_DH
        blocks = (
            np.hstack([np.cos(angles_BH), np.sin(angles_BH)]) * angles_BH.shape[1] ** -0.5,
            _LAYER_WEIGHT * layers_BKD[:, :-1].reshape(len(texts), -1),
            _NGRAM_WEIGHT * _hashed(texts, _NGRAMS_BESIDE_ENCODER),
        )
        return np.hstack(blocks)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scales the last axis to length 1. Zeros stay."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


@functools.lru_cache(maxsize=1 << 16)
def _grams(word: str) -> tuple[np.ndarray, np.ndarray]:
    """The ids and weights of a word's stem, of the word, and of its runs of 2 to 4 characters."""
    word = unicodedata.normalize("NFKC", word[:_LONGEST_WORD]).casefold()
    runs = [f" {word} "[start : start + n] for n in (2, 3, 4) for start in range(len(word) + 3 - n)]
    weights = np.array([0, 1, *[len(runs) ** -0.25] * len(runs)], np.float32)
    return ngrams.word_ids([f"stem {word[:5]}", f"word {word}", *runs]), weights


def _hashed(texts: Sequence[Words], buckets: int) -> np.ndarray:
    """Which n-grams each text has, by signed hashing (Weinberger et al. 2009).

    They are its words, their runs of characters, each stem with the next, and stems that are near each other
    in either order. Axes: N words, each text's after an empty one, and G their n-grams.
    """
    words = itertools.chain.from_iterable(("", *text) for text in texts)
    ids, weights = zip(*map(_grams, words), strict=True)
    text_N = np.repeat(np.arange(len(texts)), [len(text) + 1 for text in texts])
    counts_N, ids_G = np.array([len(one) for one in ids]), np.concatenate(ids)
    stems_N, is_word_N = ids_G[counts_N.cumsum() - counts_N], np.diff(text_N, prepend=-1) == 0
    # Each kind of n-gram as its texts, two ids and a weight.
    kinds: list[tuple[Any, ...]] = [
        (np.repeat(text_N, counts_N), 0, ids_G, np.concatenate(weights) * np.repeat(is_word_N, counts_N)),
        (text_N, stems_N, np.roll(stems_N, -1), np.full(len(text_N), _NEXT_WEIGHT)),
    ]
    for gap in range(1, _NEAR + 1):
        pair = stems_N[:-gap], stems_N[gap:]
        real = is_word_N[:-gap] & (text_N[:-gap] == text_N[gap:])
        kinds.append((text_N[gap:], ~np.minimum(*pair), np.maximum(*pair), _NEAR_WEIGHT * real))
    keys = np.concatenate(
        [text << 32 | ngrams.pair_hashes(first, second, 32) for text, first, second, _ in kinds]
    )
    values = np.concatenate([weight for *_, weight in kinds])
    keys, first = np.unique(keys[values > 0], return_index=True)
    signed = values[values > 0][first] * (1 - 2 * (keys >> 31 & 1))
    cells = (keys >> 32) * buckets + ((keys & (2**31 - 1)) * buckets >> 31)
    return unit(np.bincount(cells, signed, len(texts) * buckets).astype(np.float32).reshape(-1, buckets))
