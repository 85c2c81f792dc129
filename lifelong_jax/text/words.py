"""Splits text into words by Unicode's rules (UAX 29), tailored for slots.

Of Unicode's boundaries, those beside a separating mark or a script without spaces are kept. The others
would cut values such as -18, 50%, C# and anna@example.org apart. A possessive comes off.
"""

import functools
import itertools
from collections.abc import Sequence

import regex

from lifelong_jax.text.values import value_of

# The scripts that are written without spaces.
_UNSPACED = r"\p{Ideographic}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}"
_IS_UNSPACED = regex.compile(rf"[{_UNSPACED}]")
_CLINGS = regex.compile(rf"[{_UNSPACED}]|[\p{{Terminal_Punctuation}}\p{{Pe}}]+\Z|['’]\p{{L}}{{1,2}}\Z")
_BOUNDARY = regex.compile(r"\b", regex.VERSION1 | regex.WORD)
_ALONE = regex.compile(
    rf"[{_UNSPACED}\p{{Ps}}\p{{Pe}}\p{{Emoji_Presentation}},;!?¿¡…—“”«»、。，；：！？،؛؟।]"
)
# Unicode's rules keep a run of katakana whole, where a slot may end inside it.
_LETTER_ALONE = regex.compile(rf"(?=[{_UNSPACED}])\X|[^{_UNSPACED}]+")
_DOTS = regex.compile(r"(\.{3,})")
_POSSESSIVE = regex.compile(r"(?<=\w\.?)(?=['’][sS]\Z)")


@functools.lru_cache(maxsize=1 << 16)
def split(text: str) -> tuple[str, ...]:
    """The words and marks of a text. They are all of it but its white space, and none splits further."""
    if (text.isascii() and text.isalnum()) or text.lower() in ("'s", "’s"):
        return (text,)
    if len(words := text.split()) == 1:
        words = [word for part in _parts(words[0]) for word in _peeled(part)]
    return (text,) if words == [text] else tuple(itertools.chain.from_iterable(map(split, words)))


def _parts(chunk: str) -> list[str]:
    if "://" in chunk and chunk.isascii():  # An address may hold any mark.
        return [chunk]
    if len(pieces := _DOTS.split(chunk)) > 1:
        return [part for n, piece in enumerate(pieces) for part in ([piece] if n % 2 else _parts(piece))]
    segments = (part for one in _BOUNDARY.split(chunk) for part in _LETTER_ALONE.findall(one))
    runs = itertools.groupby(segments, lambda segment: bool(_ALONE.match(segment)))
    return [part for alone, run in runs for part in (run if alone else ["".join(run)])]


def _peeled(part: str) -> list[str]:
    """The sentence's marks before a value, the value, its possessive, and the marks after it."""
    before, value, after = part.partition(value_of(part))
    return [*before, *_POSSESSIVE.split(value), *after]


def join(words: Sequence[str], opening: str = "") -> tuple[str, list[int]]:
    """The words as a person would type them after `opening`, and where each starts."""
    text, starts = opening, list[int]()
    for word in words:
        clings = not (word.isascii() and word.isalnum()) and _CLINGS.match(word)
        if starts and not clings and not _IS_UNSPACED.match(text[-1:]):
            text += " "
        starts.append(len(text))
        text += word
    return text, starts
