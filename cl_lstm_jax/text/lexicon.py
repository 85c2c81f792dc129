"""The words and labels that a model knows, and utterances as numbers.

Axes: N tokens, F features of a token, B utterances, L slot tags, W the width of a word's vector.
"""

import functools
import itertools
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cl_lstm_jax.tasks import Utterance
from lifelong_jax.state import record

UNKNOWN = 0  # The embedding row of every feature that training never saw.
NO_LABEL = -1
BUCKET_BITS = 20  # Far too few to spell a number or a name, and enough to keep 98% of 20,000 words apart.


class Encoded(NamedTuple):
    """Utterances end to end."""

    features_NF: np.ndarray
    tags_N: np.ndarray
    intents_B: np.ndarray
    starts_B: np.ndarray
    lengths_B: np.ndarray
    vectors_NW: np.ndarray | None = None  # An encoder's, for a tagger that reads them.


def trim(text: str) -> str:
    """The text without the punctuation at its ends, unless it is nothing else."""
    if text[:1].isalnum() and text[-1].isalnum():
        return text
    return text.strip("".join(mark for mark in text if unicodedata.category(mark)[0] == "P")) or text


@functools.lru_cache(maxsize=1 << 16)
def fold(token: str) -> str:
    """The form under which a word is looked up: "Paris?" is "paris"."""
    return trim(unicodedata.normalize("NFKC", token).casefold())


@functools.lru_cache(maxsize=1 << 16)
def features(token: str, subwords: bool) -> tuple[str, ...]:
    """A token's embedding is the sum of these entries' rows."""
    word = fold(token)
    if not subwords:
        return (word,)
    shape = "".join(unicodedata.category(character) for character in trim(token)[:4])
    return word, f"prefix {word[:3]}", f"suffix {word[-3:]}", f"shape {shape}"


@functools.lru_cache(maxsize=1 << 18)
def bucket(entry: str) -> int:
    return zlib.crc32(entry.encode()) >> 32 - BUCKET_BITS


@record("cl_lstm.lexicon")
@dataclass(frozen=True)
class Lexicon:
    """The words and labels of a tagger. Entries keep their numbers as it grows."""

    subwords: bool
    words: Sequence[str | int] = ("<UNKNOWN>",)
    tags: Sequence[str] = ("O",)
    intents: Sequence[str] = ()
    openers: Sequence[str] = ()  # The I- tags that opened a span in some training row.
    hashed: bool = False  # Whether `words` has the entries' buckets in their place.
    reads_intent: bool = False  # Whether a row's intent is one more feature of its words, and no label.

    @property
    def stored_text(self) -> str:
        return f"The labels, and {'the buckets that words hash to' if self.hashed else 'a list of words'}."

    def _keys(self, entries: Iterable[str]) -> Iterable[str | int]:
        return map(bucket, entries) if self.hashed else entries

    def grown(self, rows: Sequence[Utterance]) -> Lexicon:
        """A lexicon with these rows' words and labels too, sorted so that their order spells no sentence."""
        tokens = {token for row in rows for token in row.tokens}
        steps = {step for row in rows for step in itertools.pairwise(("O", *(row.tags or ())))}
        entries = {entry for token in tokens for entry in features(token, self.subwords)}
        intents = {row.intent for row in rows if row.intent is not None}
        if self.reads_intent:
            entries, intents = entries | {f"intent {intent}" for intent in intents}, set()
        return replace(
            self,
            words=_extend(self.words, self._keys(entries)),
            tags=_extend(self.tags, (tag for _, tag in steps)),
            intents=_extend(self.intents, intents),
            openers=_extend(
                self.openers,
                (tag for before, tag in steps if tag[:2] == "I-" and before not in (tag, f"B{tag[1:]}")),
            ),
        )

    def encode(self, rows: Sequence[Utterance], vectors: Sequence[np.ndarray] = ()) -> Encoded:
        """The rows as numbers, with their word `vectors`. A missing or unknown label becomes NO_LABEL."""
        words, tags, intents = (_numbers(entries) for entries in (self.words, self.tags, self.intents))
        tokens = list(itertools.chain.from_iterable(row.tokens for row in rows))
        distinct = _numbers(dict.fromkeys(tokens))
        table = [
            [words.get(entry, UNKNOWN) for entry in self._keys(features(token, self.subwords))]
            for token in distinct
        ]
        tags_N = (tags.get(tag, NO_LABEL) for row in rows for tag in row.tags or [None] * len(row.tokens))
        tagged = any(row.tags for row in rows)
        lengths_B = np.array([len(row.tokens) for row in rows], np.int32)
        features_NF = np.array(table, np.int32)[np.fromiter(map(distinct.__getitem__, tokens), np.int32)]
        if self.reads_intent:
            given = [words.get(key, UNKNOWN) for key in self._keys(f"intent {row.intent}" for row in rows)]
            features_NF = np.column_stack([features_NF, np.repeat(np.array(given, np.int32), lengths_B)])
        return Encoded(
            features_NF,
            np.fromiter(tags_N, np.int32) if tagged else np.full(len(tokens), NO_LABEL, np.int32),
            np.array([intents.get(row.intent, NO_LABEL) for row in rows], np.int32),
            lengths_B.cumsum() - lengths_B,
            lengths_B,
            np.concatenate(vectors) if vectors else None,
        )

    def beginnings(self) -> np.ndarray:
        """For each tag I-x that only ever continued a span, the number of B-x; for the rest, NO_LABEL."""
        tags, openers = _numbers(self.tags), set(self.openers)
        return np.array(
            [
                tags[f"B{tag[1:]}"] if tag[:2] == "I-" and tag not in openers else NO_LABEL
                for tag in self.tags
            ],
            np.int32,
        )


def _extend(known: Sequence[Any], seen: Iterable[Any]) -> tuple[Any, ...]:
    return (*known, *sorted(set(seen).difference(known)))


def _numbers(entries: Iterable[Any]) -> dict[Any, int]:
    return {entry: number for number, entry in enumerate(entries)}
