"""Between a row's tokens, as a user divided them, and the words that a model reads."""

import itertools
from collections.abc import Sequence

from cl_lstm_jax.tasks.utterance import Input, Utterance, locate
from lifelong_jax.files.text import as_text
from lifelong_jax.text.words import split


def split_input(given: Input) -> Input:
    """The input with its text's words as its tokens, unless it came with tokens of its own."""
    if given.has_tokens:
        return given
    typed = tuple(itertools.chain.from_iterable(map(split, given.text.split())))
    if typed == given.tokens:
        return given
    return Input(given.text, tuple(as_text(word, "the text") for word in typed), locate(typed, given.text))


def _of_tokens(tokens: Sequence[str]) -> list[tuple[str, ...]]:
    """Each token's words. One that has none, as a few tokens of SNIPS do, stays as it is."""
    return [split(token) or (token,) for token in tokens]


def split_row(row: Utterance) -> Utterance:
    """The row with a token for each word, and tags that mark the same spans."""
    each = _of_tokens(row.tokens)
    if (words := tuple(itertools.chain(*each))) == row.tokens:
        return row
    tags: list[str] = []
    for tag, own in zip(row.tags or (), each, strict=False):
        if len(own) == 1 or tag == "O":
            tags += [tag] * len(own)
        else:
            first, last = "B" if tag[0] in "BS" else "I", "E" if tag[0] in "ES" else "I"
            tags += [kind + tag[1:] for kind in (first, *"I" * (len(own) - 2), last)]
    return Utterance(words, tuple(tags) if row.tags else None, row.intent)


def gather(answer: Utterance, tokens: Sequence[str]) -> tuple[str, ...]:
    """From the tags of a split row, those of its `tokens`. A token takes its words' first slot."""
    if len(answer.tokens) == len(tokens):
        return tuple(answer.tags or ())
    found, remaining = [], iter(answer.tags or ())
    for own in _of_tokens(tokens):
        marked = [tag for tag in itertools.islice(remaining, len(own)) if tag != "O"] or ["O"]
        tag = marked[0]
        if marked[-1] == f"E{tag[1:]}":
            tag = ("S" if tag[0] in "BS" else "E") + tag[1:]
        found.append(tag)
    return tuple(found)
