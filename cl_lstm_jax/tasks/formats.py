"""The taggers' plain text: `word:TAG` lines, lines of BOS and EOS, columns, and seq.in folders."""

import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from cl_lstm_jax.tasks import columns
from cl_lstm_jax.tasks.utterance import Utterance, as_tag, is_tag, make_utterance
from lifelong_jax.errors import UserError
from lifelong_jax.files.containers import Opened
from lifelong_jax.files.text import (
    Numbered,
    Record,
    as_text,
    broken,
    convert,
    filled_lines,
    numbered,
    opening,
    suffix_of,
)

INLINE = "word:TAG lines"
_COLUMN_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")


def open_plain(path: Path, options: Mapping[str, str]) -> Opened | None:
    if path.is_dir():
        return Opened("seq.in folder", _parallel(path))
    start = opening(path)
    first = start.partition("\n")[0]
    pairs = [word.rpartition(":") for word in first.partition("<=>")[0].split()]
    if pairs and (all if "<=>" not in first else any)(colon and as_tag(tag) for _, colon, tag in pairs):
        return Opened(INLINE, numbered(path, filled_lines(path), _inline))
    if re.match(r"BOS .* EOS\s+O ", first):
        return Opened("lines of BOS and EOS", _bracketed(path))
    if suffix_of(path) in _COLUMN_SUFFIXES or columns.has_tags(start) or "tag_names" in options:
        found, records = columns.read(path, options)
        return Opened(f"a token a line ({found})", records)
    return None


def read_inline(path: Path) -> Iterator[Utterance]:
    """The built-in tasks' files."""
    return convert(path, filled_lines(path), lambda line: make_utterance(**_inline(line)))


def _inline(line: str) -> Record:
    """`word:TAG word:TAG <=> intent`. A word may hold colons, and the intent may be left out."""
    text, arrow, intent = as_text(line, "the line").rpartition("<=>")
    text, intent = (text, intent.strip()) if arrow else (intent, "")
    parts, count = text.replace(":", " : ").split(), len(text.split())
    has_a_colon_each = len(parts) == 3 * count and parts[1::3].count(":") == text.count(":") == count
    if has_a_colon_each and (known := _our_tags(" ".join(parts[2::3]))):
        return {"tokens": parts[::3], "tags": known, "intent": intent}
    pairs = [word.rpartition(":") for word in text.split()]
    tokens, colons, tags = zip(*pairs, strict=True) if pairs else ((), (), ())
    if not all(colons):  # The word itself may be empty, as it is in a few rows of SNIPS.
        raise UserError(f"{tags[colons.index('')][:40]!r} is not of the form word:TAG")
    return {"tokens": tokens, "tags": tags, "intent": intent}


@lru_cache(maxsize=1 << 16)
def _our_tags(spaced: str) -> tuple[str, ...]:
    """Empty unless all are tags. Rows share the copy, whose strings need not be hashed again."""
    tags = tuple(map(sys.intern, spaced.split()))
    return tags if all(map(is_tag, tags)) else ()


def _bracketed(path: Path) -> Numbered[Record]:
    """ATIS as it is passed around: the tag of EOS is the intent."""
    for number, line in filled_lines(path):
        if not (found := re.fullmatch(r"\s*BOS (.*) EOS\s+O (.*) (\S+)\s*", line)):
            raise broken(path, number, "expected BOS, words and EOS, and then O, their tags and the intent")
        yield number, {"tokens": found[1].split(), "tags": found[2].split(), "intent": found[3]}


def _parallel(folder: Path) -> Numbered[Record]:
    """seq.in, with seq.out, label or both beside it, line for line."""
    fields = {"seq.in": "text", "seq.out": "tags", "label": "intent"}
    names = [name for name in fields if name == "seq.in" or (folder / name).exists()]
    for lines in zip_longest(*(filled_lines(folder / name) for name in names)):
        found = {name: line for name, line in zip(names, lines, strict=True) if line}
        (longer, (number, _)), *_ = found.items()
        if missing := [name for name in names if name not in found]:
            raise broken(folder / "seq.in", number, f"{missing[0]} has fewer filled lines than {longer}")
        yield number, {fields[name]: line for name, (_, line) in found.items()}
