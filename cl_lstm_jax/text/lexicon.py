"""The words and labels that a model knows, and utterances as numbers.

Axes: N tokens, F features of a token, B utterances, L slot tags.
"""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cl_lstm_jax.tasks import Utterance
from lifelong_jax.state import record

UNKNOWN = 0  # The embedding row of every feature that training never saw.
NO_LABEL = -1


class Encoded(NamedTuple):
    """Utterances end to end."""

    features_NF: np.ndarray
    tags_N: np.ndarray
    intents_B: np.ndarray
    starts_B: np.ndarray
    lengths_B: np.ndarray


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


@record("cl_lstm.lexicon")
@dataclass(frozen=True)
class Lexicon:
    """The words and labels of a tagger. Entries keep their numbers as it grows."""

    subwords: bool
    words: Sequence[str] = ("<UNKNOWN>",)
    tags: Sequence[str] = ("O",)
    intents: Sequence[str] = ()
    openers: Sequence[str] = ()  # The I- tags that opened a span in some training row.

    def grown(self, rows: Sequence[Utterance]) -> Lexicon:
        """A lexicon with these rows' words and labels too, sorted so that their order spells no sentence."""
        tokens = {token for row in rows for token in row.tokens}
        steps = {step for row in rows for step in itertools.pairwise(("O", *(row.tags or ())))}
        return replace(
            self,
            words=_extend(
                self.words, (entry for token in tokens for entry in features(token, self.subwords))
            ),
            tags=_extend(self.tags, (tag for _, tag in steps)),
            intents=_extend(self.intents, (row.intent for row in rows if row.intent is not None)),
            openers=_extend(
                self.openers,
                (tag for before, tag in steps if tag[:2] == "I-" and before not in (tag, f"B{tag[1:]}")),
            ),
        )

    def encode(self, rows: Sequence[Utterance]) -> Encoded:
        """The rows as numbers. Labels that are missing or unknown become NO_LABEL."""
        words, tags, intents = (_numbers(entries) for entries in (self.words, self.tags, self.intents))
        tokens = list(itertools.chain.from_iterable(row.tokens for row in rows))
        distinct = _numbers(dict.fromkeys(tokens))
        table = [
            [words.get(entry, UNKNOWN) for entry in features(token, self.subwords)] for token in distinct
        ]
        tags_N = (tags.get(tag, NO_LABEL) for row in rows for tag in row.tags or [None] * len(row.tokens))
        tagged = any(row.tags for row in rows)
        lengths_B = np.array([len(row.tokens) for row in rows], np.int32)
        return Encoded(
            np.array(table, np.int32)[np.fromiter(map(distinct.__getitem__, tokens), np.int32)],
            np.fromiter(tags_N, np.int32) if tagged else np.full(len(tokens), NO_LABEL, np.int32),
            np.array([intents.get(row.intent, NO_LABEL) for row in rows], np.int32),
            lengths_B.cumsum() - lengths_B,
            lengths_B,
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


def _extend(known: Sequence[str], seen: Iterable[str]) -> tuple[str, ...]:
    return (*known, *sorted(set(seen).difference(known)))


def _numbers(entries: Iterable[str]) -> dict[str | None, int]:
    return {entry: number for number, entry in enumerate(entries)}
