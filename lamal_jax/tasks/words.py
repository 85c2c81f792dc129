"""The lower-cased, spaced-out text that the paper's SST, QA-SRL, WOZ and WikiSQL files have."""

import unicodedata
from functools import lru_cache
from itertools import groupby


def _kind(character: str) -> str:
    kind = unicodedata.category(character)[0]
    return "L" if kind == "M" else kind  # An accent belongs to its letter.


@lru_cache(maxsize=2**16)
def _split(word: str) -> tuple[str, ...]:
    pieces: list[str] = []
    for kind, characters in groupby(word, _kind):
        run = "".join(characters)
        pieces += list(run) if kind == "P" else [run]
    return tuple(pieces)


def words(text: str) -> list[str]:
    """Runs of letters, of digits and of symbols, and each punctuation mark alone, in lower case."""
    return [piece for word in text.lower().split() for piece in _split(word)]


def spaced(text: str) -> str:
    return " ".join(words(text))
