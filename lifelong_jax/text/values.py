"""A slot's value: text without the sentence's punctuation but with its own, as in -18, .5, 50% and C#."""

import itertools
import re
import unicodedata

_ENDS_A_CLAUSE = ".,;:!?…‼⁇⁈⁉–—、。，．；：！？،؛؟۔।॥።"
_OPENS_A_CLAUSE = ",;!?¿¡…—、，"
_QUOTES = "\"'`‘’‚“”„«»‹›"
_ABBREVIATION = re.compile(r"(?<![\w.])(?:[^\W\d_]{1,2}\.){2,}\Z")  # "p.m." and "Ph.D.", but not "amazon.de."
_MEASURE = re.compile(r"\d['\"’”]\Z")  # Feet and inches, or minutes and seconds.
_DECADE = re.compile(r"['’‘]\d\ds?\Z")


def value_of(text: str) -> str:
    """Text that is nothing but punctuation is its own value."""
    value = text
    while value and (shorter := _peeled(value).strip()) != value:
        value = shorter
    return value or text


def _peeled(text: str) -> str:
    """Without one outer mark, or one outer pair, that belongs to the sentence."""
    first, last = text[0], text[-1]
    if first.isalnum() and last.isalnum():
        return text
    if last in _ENDS_A_CLAUSE and not _ABBREVIATION.search(text):
        return text[:-1]
    if first in _OPENS_A_CLAUSE or text.startswith(".."):
        return text.lstrip(".") if first == "." else text[1:]
    depths = _bracket_depths(text)
    encloses = depths[-1] == 0 and min(depths[:-1], default=0) > 0
    if encloses or (first in _QUOTES and last in _QUOTES) or first == last == "*":
        return text[1:-1]
    if depths[0] == 1 and min(depths) > 0:  # A bracket that nothing closes.
        return text[1:]
    if depths[-1] < min([0, *depths[:-1]]):  # A bracket that nothing opens.
        return text[:-1]
    unpaired = len(re.findall(rf"(?<!\w)[{_QUOTES}]|[{_QUOTES}](?!\w)", text)) % 2
    if unpaired and first in _QUOTES and not _DECADE.match(text):
        return text[1:]
    if unpaired and last in _QUOTES and not _MEASURE.search(text):
        return text[:-1]
    return text


def _bracket_depths(text: str) -> list[int]:
    """How many brackets are open after each character."""
    steps = (
        0 if mark in _QUOTES else {"Ps": 1, "Pe": -1}.get(unicodedata.category(mark), 0) for mark in text
    )
    return list(itertools.accumulate(steps))
