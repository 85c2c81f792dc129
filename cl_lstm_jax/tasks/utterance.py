"""The rows of CL-LSTM's tasks and the inputs of `predict`, with their checks and limits."""

import re
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from lifelong_jax.errors import UserError
from lifelong_jax.files.cells import unpacked
from lifelong_jax.files.tables import pick
from lifelong_jax.files.text import Record, as_text
from lifelong_jax.text.words import split

MAX_TOKENS = 1_000  # In one utterance.
MAX_LABELS = 5_000  # Different tags, and different intents, in one split.
TEXT_FIELDS = ("tokens", "text", "utterance", "sentence", "words", "word", "token", "query", "utt", "message")

_WORD = re.compile(r"\S+")


class Utterance(NamedTuple):
    tokens: tuple[str, ...]
    tags: tuple[str, ...] | None  # None in a task without slots.
    intent: str | None


class Input(NamedTuple):
    text: str
    tokens: tuple[str, ...]
    # Where each token starts and ends in `text`. Empty if that is just the tokens with a space between.
    offsets: tuple[tuple[int, int], ...] = ()
    has_tokens: bool = False  # Whether the tokens were given, and are not just what white space divides.

    def places(self) -> Sequence[tuple[int, int]]:
        """Where each token starts and ends in `text`."""
        return self.offsets or locate(self.tokens, self.text)


def identity(utterance: Utterance) -> str:
    """Equal for rows that must not be on both sides of a held-out split."""
    return " ".join(utterance.tokens).lower()


@lru_cache(maxsize=4 * MAX_LABELS)
def is_tag(text: str) -> bool:
    return text == "O" or (text[:2] in ("B-", "I-", "E-", "S-") and len(text) > 2)


@lru_cache(maxsize=4 * MAX_LABELS)
def as_tag(text: str) -> str | None:
    """A tag of any usual scheme in ours, or None. A bare B or I is of the one label `slot`."""
    if found := re.fullmatch(r"([BIESULM])(?:[-_](.+))?|[bi]-.+", text, re.DOTALL):
        kind = (found[1] or text[0].upper()).translate(str.maketrans("ULM", "SEI"))
        return f"{kind}-{text[2:] or 'slot'}"
    return "O" if text in ("O", "o") else None


def slots_of(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(label, start, end) of each slot, with `end` exclusive, so its words are `tokens[start:end]`.

    As in conlleval, an I- tag that continues nothing starts a slot. E- and S- tags end theirs.
    """
    found = []
    label, start = None, 0
    for position, tag in enumerate(tags):
        if label is not None and (tag[0] not in "IE" or tag[2:] != label):
            found.append((label, start, position))
            label = None
        if tag == "O":
            continue
        if label is None:
            label, start = tag[2:], position
        if tag[0] in "ES":
            found.append((label, start, position + 1))
            label = None
    if label is not None:
        found.append((label, start, len(tags)))
    return found


def as_words(value: Any, field: str) -> list[str]:
    """From a list, or from text with spaces between the items."""
    if isinstance(value, (list, tuple)):
        try:  # Most lists are plain words already.
            if (text := " ".join(value)).isascii() and (words := text.split()) == [*value]:
                return words
        except TypeError:
            pass
        if None in value:
            raise UserError(f"one of the {field} is null")
        each = f"each of the {field}"
        return [as_text(item, each) for item in value]
    return as_text(value, field).split()


def _check_length(tokens: Sequence[str]) -> None:
    if len(tokens) > MAX_TOKENS:
        raise UserError(f"the utterance has {len(tokens):,} tokens; the limit is {MAX_TOKENS:,}")
    if len("".join(tokens)) > MAX_TOKENS:
        # A text without spaces is one token, but many words.
        pieces = (token[at : at + MAX_TOKENS] for token in tokens for at in range(0, len(token), MAX_TOKENS))
        if any(count > MAX_TOKENS for count in accumulate(len(split(piece)) for piece in pieces)):
            raise UserError(f"the utterance is over the limit of {MAX_TOKENS:,} words and marks")


def make_utterance(tokens: Sequence[str], tags: Sequence[str] | None, intent: str) -> Utterance:
    """A checked row. Strings are interned, so that a million rows share one copy of each word."""
    if not tokens:
        raise UserError("no tokens")
    _check_length(tokens)
    label = None if intent in ("", "<NULL>") else sys.intern(intent)
    if tags is None:
        if label is None:
            raise UserError("neither tags nor an intent")
    elif len(tags) != len(tokens):
        raise UserError(f"{len(tokens)} tokens but {len(tags)} tags")
    return Utterance(tuple(map(sys.intern, tokens)), _checked(tuple(tags)) if tags else None, label)


@lru_cache(maxsize=1 << 16)
def _checked(tags: tuple[str, ...]) -> tuple[str, ...]:
    """Many rows have the same tags, and share this copy."""
    if wrong := [tag for tag in tags if not is_tag(tag)]:
        raise UserError(f"{wrong[0][:40]!r} is not a tag: use O, B-label and I-label")
    return tuple(map(sys.intern, tags))


def text_input(value: str | Record) -> Input:
    """Text is split at white space. A record has `tokens`, `text`, or both."""
    if isinstance(value, str):
        tokens = as_text(value, "the text").split()
        _check_length(tokens)
        if " ".join(tokens) == value:
            return Input(value, tuple(tokens))
        return Input(value, tuple(tokens), tuple(map(re.Match.span, _WORD.finditer(value))))
    record, given = value, pick(value, TEXT_FIELDS)
    given = unpacked(given) if "tokens" in record or "words" in record else given
    if given is None:
        raise UserError(f"no tokens or text among the fields ({', '.join(record)})")
    if not isinstance(given, list | tuple):
        return text_input(given if isinstance(given, str) else as_text(given, "the text"))
    tokens = as_words(given, "tokens")
    _check_length(tokens)
    if isinstance(text := record.get("text"), str):
        for spelt in (tokens, [str(token) for token in given]):  # The text's accents may not be composed.
            if len(offsets := locate(spelt, text)) == len(tokens):
                return Input(text, tuple(tokens), offsets, has_tokens=True)
    return Input(" ".join(tokens), tuple(tokens), has_tokens=True)


def locate(tokens: Sequence[str], text: str) -> tuple[tuple[int, int], ...]:
    """The places of the tokens, up to the first that the text does not hold."""
    offsets, end = [], 0
    for token in tokens:
        if (start := text.find(token, end)) < 0:
            break
        end = start + len(token)
        offsets.append((start, end))
    return tuple(offsets)
