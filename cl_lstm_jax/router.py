"""Chooses a task from the words alone, by one small language model for each task.

Each is a bigram model with Witten-Bell smoothing, which treats small and large tasks alike. It is counted
once, from its own task's rows. No pair of words is stored: pairs are counted in a table so small that
about one in sixteen of the pairs that never occurred reads as if it had.

Axes: N tokens, B utterances, K tasks, V a task's words.
"""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from cl_lstm_jax.lexicon import fold
from cl_lstm_jax.tasks import Utterance

BUCKETS_PER_PAIR = 16
UNSEEN_WORDS = 100_000  # They share the probability that smoothing leaves for new words.
BOUNDARY = "<BOUNDARY>"  # Stands between utterances.

type Counts = Mapping[str, np.ndarray]


def _hashes(rows: Sequence[Utterance]) -> tuple[np.ndarray, np.ndarray]:
    """The rows' distinct word hashes, sorted, and the text as places among them."""
    tokens = [BOUNDARY, *(token for row in rows for token in (*row.tokens, BOUNDARY))]
    hashes = {token: zlib.crc32(fold(token).encode()) for token in set(tokens)}
    return np.unique(np.fromiter(map(hashes.__getitem__, tokens), np.uint32), return_inverse=True)


def _pair_hashes(hashes_N: np.ndarray) -> np.ndarray:
    wide_N = hashes_N.astype(np.uint64)
    return (wide_N[:-1] << 32 | wide_N[1:]) * np.uint64(0x9E3779B97F4A7C15) >> 32


def count(rows: Sequence[Utterance]) -> Counts:
    words_V, text_N = _hashes(rows)
    pairs = np.unique(text_N[:-1] * len(words_V) + text_N[1:])
    buckets = BUCKETS_PER_PAIR * len(pairs)
    return {
        "words": words_V,
        "occurrences": np.bincount(text_N[1:]).astype(np.int32),
        "followers": np.bincount(pairs // len(words_V)).astype(np.int32),
        "pairs": np.bincount((_pair_hashes(words_V[text_N]) % buckets).astype(int), minlength=buckets).astype(
            np.int32
        ),
    }


def probabilities(tasks: Mapping[str, Counts], rows: Sequence[Utterance]) -> np.ndarray:
    """Each task's probability for each row, [B, K], all tasks being equally likely beforehand."""
    hashes, text_N = _hashes(rows)
    pair_N, spans_B = _pair_hashes(hashes[text_N]), np.array([len(row.tokens) + 1 for row in rows])

    def log_likelihood(counts: Counts) -> np.ndarray:
        words = len(counts["words"])
        place = np.minimum(np.searchsorted(counts["words"], hashes), words - 1)
        known = counts["words"][place] == hashes
        seen_N = (counts["occurrences"][place] * known)[text_N]
        followers_N = np.where(known, counts["followers"][place], 1)[text_N[:-1]]
        word_N = (seen_N[1:] + words / UNSEEN_WORDS) / (counts["occurrences"].sum() + words)
        together_N = np.minimum(
            counts["pairs"][pair_N % len(counts["pairs"])], np.minimum(seen_N[:-1], seen_N[1:])
        )
        next_N = (together_N + followers_N * word_N) / (seen_N[:-1] + followers_N)
        return np.add.reduceat(np.log(next_N), spans_B.cumsum() - spans_B)

    score_BK = np.stack([log_likelihood(tasks[str(number)]) for number in range(len(tasks))], axis=1)
    odds_BK = np.exp(score_BK - score_BK.max(1, keepdims=True))
    return odds_BK / odds_BK.sum(1, keepdims=True)
