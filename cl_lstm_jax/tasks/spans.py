"""Slots that are given by character offsets, or marked within the text, as tokens and tags."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lifelong_jax.errors import UserError
from lifelong_jax.files.tables import pick
from lifelong_jax.files.text import as_record, as_text
from lifelong_jax.text.words import split

OFFSETS = ("characters", "utf16", "inclusive")
# Rasa's [York](city), [York](city:york) and [York]{"entity": "city"}, and MASSIVE's [city : York].
_RASA = r"\[(?P<text>[^\[\]]+)\](?:\((?P<label>[\w-]+)(?::[^)/]*)?\)|(?P<json>\{[^}]*\}|\[\{[^\]]*\}\]))"
RASA_MARKS, ALL_MARKS = re.compile(_RASA), re.compile(rf"{_RASA}|\[(?P<slot>\w+) : (?P<value>[^\[\]]+)\]")


class Span(NamedTuple):
    start: int
    end: int
    label: str
    text: str | None = None  # What it must hold, if the file says.
    value: str | None = None  # What it may hold: Rasa gives a synonym here.


def is_span(item: Any) -> bool:
    return isinstance(item, dict) or (isinstance(item, list | tuple) and len(item) >= 3)


def _offset(value: Any) -> int:
    """A table may have written 9 as 9.0."""
    return int(str(value).removesuffix(".0"))


def read(item: Any) -> Span:
    """From [start, end, label], or from an object as any of the usual tools writes it."""
    try:
        if not isinstance(item, dict):
            return Span(_offset(item[0]), _offset(item[1]), as_text(item[2], "a span's label"))
        record = as_record(item)
        label = pick(record, ("label", "labels", "entity", "type", "tag", "category"))
        (label,) = label if isinstance(label, list) else [label]
        start, end = (
            pick(record, (side, f"{side}_offset", f"{side}_char", f"{side}pos", other))
            for side, other in (("start", "begin"), ("end", "stop"))
        )
        return Span(
            _offset(start),
            _offset(end),
            as_text(label, "a span's label"),
            record.get("text"),
            record.get("value"),
        )
    except TypeError, ValueError, LookupError:
        raise UserError("a span needs a start, an end and one label") from None


def unmarked(text: str, marks: re.Pattern[str]) -> tuple[str, list[Span]]:
    """The text without its inline marks, and their spans in it."""
    plain, spans, done = "", [], 0
    for mark in marks.finditer(text):
        found = mark.groupdict()
        plain, done = plain + text[done : mark.start()], mark.end()
        label, words = found["label"] or found.get("slot"), found["text"] or found["value"]
        if found["json"]:
            try:
                about = json.loads(found["json"])
                label = str((about[0] if isinstance(about, list) else about)["entity"])
            except ValueError, LookupError, RecursionError:
                raise UserError(f"the mark after {words[:40]!r} is not JSON with an entity") from None
        spans.append(Span(len(plain), len(plain) + len(words), label or "", words))
        plain += words
    return plain + text[done:], spans


def _is_edge(text: str, place: int) -> bool:
    return not (
        0 < place < len(text)
        and len(split(text[place - 1 : place + 1])) == 1
        and text[place - 1 : place + 1].isalnum()
    )


def cuts_a_word(text: str, span: Span) -> bool:
    return not (_is_edge(text, span.start) and _is_edge(text, span.end))


def _is_whole(text: str, span: Span) -> bool:
    inside = text[span.start : span.end]
    return span.end <= len(text) and inside == inside.strip() != "" and not cuts_a_word(text, span)


def stops_short(text: str, span: Span) -> bool:
    """Whether it lacks just its last word's last letter, as an inclusive end would."""
    return span.text is None and not _is_edge(text, span.end) and _is_edge(text, span.end + 1)


def placed(text: str, spans: Sequence[Span], offsets: str | None) -> list[Span]:
    """The spans in code points. Unless `offsets` says how they count, their texts or the words tell."""
    readings = {"characters": list(spans), "inclusive": [span._replace(end=span.end + 1) for span in spans]}
    readings["utf16"] = readings["characters"]
    if not text.isascii() and max(text) > "\uffff":  # A browser counts such a character as two.
        places = [n for n, character in enumerate(text) for _ in range(1 + (character > "\uffff"))]

        def moved(offset: int) -> int:
            return places[offset] if 0 <= offset < len(places) else offset - len(places) + len(text)

        readings["utf16"] = [span._replace(start=moved(span.start), end=moved(span.end)) for span in spans]
    possible = [readings[offsets]] if offsets else [readings["characters"], readings["utf16"]]
    checks = (
        lambda span: (
            0 <= span.start < span.end <= len(text)
            and (span.text is None or str(span.text).strip() == text[span.start : span.end].strip())
        ),
        lambda span: span.value is None or span.value == text[span.start : span.end],
        lambda span: _is_whole(text, span),
    )
    if not any(all(map(checks[0], reading)) for reading in possible):
        start, end, _, own, _ = next(span for span in possible[0] if not checks[0](span))
        holds = (
            f"holds {text[start:end][:40]!r}, not its own text {str(own)[:40]!r}"
            if own
            else f"is not within the text's {len(text)} characters"
        )
        raise UserError(
            f"the span from {start} to {end} {holds}. The option offsets takes {', '.join(OFFSETS)}"
        )
    for check in checks:
        possible = [reading for reading in possible if all(map(check, reading))] or possible
    if possible[0] != possible[-1]:
        raise UserError(
            "an emoji before a span may count as one character or two. Set offsets=characters or "
            "offsets=utf16"
        )
    return possible[0]


def tagged(text: str, spans: Sequence[Span]) -> tuple[list[str], list[str]]:
    """The text's words, also cut at each span's ends, and their tags."""
    tokens, tags, done = list[str](), list[str](), 0
    for start, end, label in [*sorted({span[:3] for span in spans}), (len(text), len(text), "O")]:
        if start < done:
            raise UserError(
                f"the span of {text[start:end][:40]!r} overlaps another, and a word can have one slot"
            )
        outside, inside = (
            [word for chunk in as_text(part, "the text").split() for word in split(chunk)]
            for part in (text[done:start], text[start:end])
        )
        tokens += outside + inside
        tags += ["O"] * len(outside) + [f"{'I' if n else 'B'}-{label}" for n in range(len(inside))]
        done = end
    return tokens, tags
