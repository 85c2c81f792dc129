"""Rows with named fields, from CSV, TSV, JSONL or a JSON list."""

import csv
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from lifelong_jax.errors import UserError, unknown
from lifelong_jax.files.memory import Rows
from lifelong_jax.files.text import (
    MAX_LINE_CHARACTERS,
    Record,
    as_record,
    broken,
    column_key,
    convert,
    filled_lines,
    parse_record,
    read_json,
    read_lines,
)

TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",;\t|"
_QUOTING = {"csv": csv.QUOTE_MINIMAL, "none": csv.QUOTE_NONE}
_HEADER_WITHIN_LINES = 20
_OPENING_CHARACTERS = 20_000

_log = logging.getLogger(__name__)


def read_cells(
    path: Path,
    lines: Iterable[tuple[int, str]],
    delimiter: str = ",",
    quoting: str = "csv",
    blank_rows: bool = False,
) -> Iterator[tuple[int, list[str]]]:
    """The rows, each with the number of the line that it starts on.

    Blank ones are passed over unless `blank_rows` is set. Empty lines at the file's end are never rows.
    """
    if quoting not in _QUOTING:
        raise unknown("quoting", quoting, _QUOTING)
    numbers: list[int] = []
    empty_lines: list[int] = []

    def texts() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield line + "\n"

    style = {"delimiter": delimiter, "quoting": _QUOTING[quoting], "skipinitialspace": True, "strict": True}
    try:
        for cells in _with_long_cells(csv.reader(texts(), **style)):  # type: ignore[arg-type]
            if blank_rows and not cells:
                empty_lines.append(numbers[0])
            elif blank_rows or any(map(str.strip, cells)):
                while empty_lines:
                    yield empty_lines.pop(0), []
                yield numbers[0], cells
            numbers.clear()
    except csv.Error as error:
        cause = f"a quoted field is not closed properly ({error}). If quotes are plain text here"
        raise broken(path, numbers[0], f"{cause}, set the option quoting=none") from None


def _with_long_cells(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """The csv module's limit on a cell is one for the whole process, so it is raised only while it reads."""
    while True:
        usual = csv.field_size_limit(MAX_LINE_CHARACTERS)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(usual)
        if cells is None:
            return
        yield cells


def _find_header(
    path: Path, lines: Iterator[tuple[int, str]], wanted: Sequence[Collection[str]]
) -> tuple[tuple[int, str], str]:
    """Reads up to the first line that has a column from each set of names: that line, and its delimiter."""
    delimiters = "\t" + _DELIMITERS if path.suffix.lower() == ".tsv" else _DELIMITERS
    titled = False
    for number, line in islice(lines, _HEADER_WITHIN_LINES):
        for delimiter in sorted(delimiters, key=line.count, reverse=True):
            names = {column_key(cell.strip().strip('"')) for cell in line.split(delimiter)}
            if all(names.intersection(choices) for choices in wanted):
                if titled:
                    _log.info("%s: the header is on line %d; the lines above it are not rows.", path, number)
                return (number, line), delimiter
        titled |= bool(line.strip(_DELIMITERS + " "))
    needs = " and ".join(f"a column called {' or '.join(choices)}" for choices in wanted)
    raise UserError(f"{path} has no header line with {needs}. Add one, or name the columns in the options.")


def read_table[Made](
    path: Path,
    lines: Iterator[tuple[int, str]],
    make: Callable[[Record], Made],
    wanted: Sequence[Collection[str]],
    quoting: str = "csv",
    blank_rows: bool = False,
) -> Iterator[Made]:
    """Streams the rows under the header, which is the line with a column from each set in `wanted`."""
    header, delimiter = _find_header(path, lines, wanted)
    rows = read_cells(path, chain([header], lines), delimiter, quoting, blank_rows)
    names = [column_key(cell) for cell in next(rows)[1]]
    while not names[-1]:
        names.pop()
    for name in names:
        if name and names.count(name) > 1:
            raise broken(path, header[0], f"two columns are called {name!r}")

    def from_cells(cells: list[str]) -> Made:
        if blank_rows and not any(map(str.strip, cells)):
            cells = [""] * len(names)
        if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
            hint = f"; put quotes around text that holds {delimiter!r}" if len(cells) > len(names) else ""
            raise UserError(f"{len(cells)} fields where the header has {len(names)}{hint}")
        if column_key(cells[0]) == names[0] and list(map(column_key, cells[: len(names)])) == names:
            raise UserError("the header is repeated here; remove this line")
        return make(dict(zip(names, cells, strict=False)))

    return convert(path, rows, from_cells)


def read_jsonl[Made](path: Path, make: Callable[[Record], Made]) -> Iterator[Made]:
    return convert(path, filled_lines(path), lambda line: make(parse_record(line)))


def read_json_list[Made](path: Path, make: Callable[[Record], Made]) -> Iterator[Made]:
    return convert(path, enumerate(read_json(path), 1), lambda item: make(as_record(item)), "item")


def opening(path: Path) -> str:
    """A file's first characters after any white space, however long its lines are."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_OPENING_CHARACTERS).lstrip()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def field_names(path: Path) -> set[str]:
    """What the opening of a table or JSON file may name its fields: enough to tell what the file is for."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return set(map(column_key, re.findall(r'"([^"]*)"\s*:', opening(path))))
    lines = [re.split(f"[{_DELIMITERS}]", line) for line in opening(path).splitlines()]
    header = next((cells for cells in lines if sum(map(bool, cells)) > 1), [])
    return {column_key(cell.strip('" ')) for cell in header}


def read_records[Made](
    path: Path | Rows, make: Callable[[Record], Made], wanted: Sequence[Collection[str]], quoting: str = "csv"
) -> Iterator[Made]:
    """The rows of a table, of a JSON list of objects, of JSONL, or in memory."""
    if isinstance(path, Rows):
        return path.read(make)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, read_lines(path), make, wanted, quoting)
    return read_json_list(path, make) if opening(path).startswith("[") else read_jsonl(path, make)


def pick(record: Record, names: Iterable[str]) -> object:
    """The value under the first of these names that the record has, or None."""
    for name in names:
        if name in record:
            return record[name]
    return None
