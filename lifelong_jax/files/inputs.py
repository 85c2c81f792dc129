"""The inputs of `predict`, read so that output N answers input N, and no answer waits for a later line."""

import gzip
import os
import stat
import sys
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from lifelong_jax.errors import UserError
from lifelong_jax.files import containers
from lifelong_jax.files.reading import FileReader
from lifelong_jax.files.sources import Source
from lifelong_jax.files.tables import TABLE_SUFFIXES, find_header, read_table
from lifelong_jax.files.text import (
    JSONL_SUFFIXES,
    MAX_LINE_CHARACTERS,
    TOO_LONG,
    Record,
    as_record,
    broken,
    convert,
    is_gzip,
    name_of,
    opening,
    parse_json,
    read_json,
    suffix_of,
)

_MOST_LINE_BYTES = 4 * MAX_LINE_CHARACTERS


def read[Made](
    source: Source,
    make: Callable[[str | Record], Made],
    reader: FileReader[Any],
    before_waiting: Callable[[], None],
) -> Iterator[Made]:
    """Exactly one result for each line, table row or item of a JSON list, blank ones too.

    Args:
        source: The file and its options. With no place, it is standard input. The suffix says what it
            holds; without a known one, it is JSONL if it opens with a brace, and otherwise plain lines.
        make: Turns a text or a record into an input.
        reader: The system's, which opens whatever `train` reads.
        before_waiting: Called whenever every input so far has been given out and the next may be slow
            to come, as from a pipe or a keyboard.
    """
    path = Path(source.place) if source.place else None
    suffix, lines = suffix_of(path) if path else "", _lines(path, before_waiting)
    if (
        path
        and suffix == ".json"
        and path.is_file()
        and opening(path).startswith("[")
        and not containers.is_json_lines(path)
    ):
        items = enumerate(read_json(path, as_typed=True), 1)
        yield from convert(
            path, items, lambda one: make(one if isinstance(one, str) else as_record(one)), "item"
        )
        return
    if path and (opened := _opened(path, lines, reader)):
        yield from convert(path, reader.regrouped(path, opened.records), make, opened.unit)
        return
    for first in lines:
        if first[1].strip():
            break
        yield make("")
    else:
        return

    def from_json(line: str) -> Made:
        return make(as_record(parse_json(line)) if line.strip() else "")

    is_json = suffix in (*JSONL_SUFFIXES, ".json") or (suffix != ".txt" and first[1].lstrip()[0] == "{")
    yield from convert(path, chain([first], lines), from_json if is_json else make)


def _has_header(path: Path, reader: FileReader[Any]) -> bool:
    return find_header(path, enumerate(opening(path).splitlines()), reader.wanted[:1]) is not None


def _opened(
    path: Path, lines: Iterator[tuple[int, str]], reader: FileReader[Any]
) -> containers.Opened | None:
    """The file's records, unless it is to be read a line at a time."""
    suffix, quoting = suffix_of(path), reader.options.get("quoting")
    if suffix in TABLE_SUFFIXES and not (
        suffix == ".tsv" and path.is_file() and not _has_header(path, reader) and reader.plain(path)
    ):
        unbroken = ((number, line.replace("\r", " ")) for number, line in lines)
        return containers.Opened(
            "table", read_table(path, unbroken, reader.wanted[:1], quoting, blank_rows=True)
        )
    if suffix in JSONL_SUFFIXES or not (path.is_file() or path.is_dir()):
        return None
    if suffix == ".json" and containers.is_json_lines(path):
        return None
    # A line of text may happen to be a column's name, or to hold a bad byte, so little is guessed of text.
    is_text = suffix not in (".json", ".parquet", ".xlsx", ".yml", ".yaml")
    if is_text and not (path.is_file() and "__label__" in opening(path).partition("\n")[0]):
        return reader.plain(path)
    return containers.open_any(path, reader.wanted[:1], reader.options, reader.plain, blank_rows=True)


def _lines(path: Path | None, before_waiting: Callable[[], None]) -> Iterator[tuple[int, str]]:
    """Numbered lines, decoded one by one. A carriage return ends one only where no line feed does."""
    try:
        if path and is_gzip(path) and opening(path):  # That checks all of it.
            file: Any = gzip.open(path)  # noqa: SIM115
        else:
            file = open(path or sys.stdin.fileno(), "rb", buffering=0, closefd=path is not None)  # noqa: SIM115
    except OSError as error:
        raise UserError(f"Cannot read {name_of(path)}: {error.strerror}.") from None
    with file:
        may_wait = not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        number, rest, end, more = 0, b"", b"\n", True
        while more:
            if may_wait:
                before_waiting()
            chunk = file.read(1 << 20)
            more, rest = bool(chunk), rest + chunk
            if not number and end not in rest and (not more or len(rest) > _MOST_LINE_BYTES):
                end = b"\r"
            *whole, rest = rest.split(end)
            if len(rest) > _MOST_LINE_BYTES or (rest and not more):
                whole.append(rest)
            for line in whole:
                number += 1
                yield number, _decoded(path, number, line)


def _decoded(path: Path | None, number: int, line: bytes) -> str:
    if len(line) <= _MOST_LINE_BYTES:
        try:
            text = line.decode("utf-8-sig" if number == 1 else "utf-8").rstrip("\r")
        except UnicodeDecodeError:
            raise broken(path, number, "it is not UTF-8 text. Save the file as UTF-8") from None
        if len(text) <= MAX_LINE_CHARACTERS:
            return text
    raise broken(path, number, TOO_LONG)
