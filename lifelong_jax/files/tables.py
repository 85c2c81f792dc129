"""Records from CSV and TSV, as people and spreadsheets write them."""

import csv
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lifelong_jax.errors import UserError, unknown
from lifelong_jax.files.text import (
    MAX_LINE_CHARACTERS,
    Numbered,
    Record,
    broken,
    column_key,
    filled_lines,
    suffix_of,
)

TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",;\t|"
_QUOTING = {"csv": csv.QUOTE_MINIMAL, "none": csv.QUOTE_NONE}
HEADER_WITHIN_LINES = 20
_QUOTED = re.compile(r' *"(?:[^"]|"")*"')

type Wanted = Sequence[Collection[str]]  # A header has a column from each of these sets of names.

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


def is_header(cells: Iterable[str], wanted: Wanted) -> bool:
    names = {column_key(cell.strip().strip('"')) for cell in cells}
    return all(names.intersection(choices) for choices in wanted)


def no_header(path: Path, wanted: Wanted) -> UserError:
    needs = " and ".join(f"a column such as {' or '.join([*choices][:3])}" for choices in wanted)
    return UserError(f"{path} has no header line with {needs}. Add one, or name the columns in the options.")


def find_header(
    path: Path, lines: Iterator[tuple[int, str]], wanted: Wanted
) -> tuple[tuple[int, str], str] | None:
    """Reads up to the header: that line, and its delimiter."""
    delimiters = "\t" + _DELIMITERS if suffix_of(path) == ".tsv" else _DELIMITERS
    for number, line in islice(lines, HEADER_WITHIN_LINES):
        for delimiter in sorted(delimiters, key=line.count, reverse=True):
            if is_header(line.split(delimiter), wanted):
                return (number, line), delimiter
    return None


def _has_plain_quotes(path: Path, header: tuple[int, str]) -> bool:
    """Whether each line of a TSV is one whole row, though read as CSV some quotation mark would not close."""
    if '"' in header[1]:
        return False
    tabs, stray = header[1].count("\t"), False
    for number, line in filled_lines(path):
        if number > header[0] and line.count("\t") != tabs:
            return False
        if '"' in line and not stray:
            stray = any(
                cell.lstrip(" ")[:1] == '"' and not _QUOTED.fullmatch(cell) for cell in line.split("\t")
            )
    return stray


def read_table(
    path: Path,
    lines: Iterator[tuple[int, str]],
    wanted: Wanted,
    quoting: str | None,
    blank_rows: bool = False,
) -> Numbered[Record]:
    """Streams the rows under the header."""
    if (found := find_header(path, lines, wanted)) is None:
        raise no_header(path, wanted)
    header, delimiter = found
    if header[0] > 1:
        _log.info("%s: the header is on line %d; the lines above it are not rows.", path, header[0])
    if quoting is None and delimiter == "\t" and path.is_file() and _has_plain_quotes(path, header):
        _log.warning(
            "%s: a line is read as a row, and quotation marks as plain text. If not, set quoting=csv.", path
        )
        quoting = "none"
    rows = read_cells(path, chain([header], lines), delimiter, quoting or "csv", blank_rows)
    if delimiter == "\t" and quoting is None:
        rows = _watched(path, rows)
    yield from under_header(path, rows, f"; put quotes around text that holds {delimiter!r}")


def _watched(path: Path, rows: Numbered[list[str]]) -> Numbered[list[str]]:
    """Warns of the first cell that may be several rows, which a stray quotation mark has joined."""
    for number, cells in rows:
        if joined := any("\n" in cell and "\t" in cell for cell in cells):
            _log.warning(
                "%s, line %d: a cell holds tabs and line ends. If its quotes are plain text, set "
                "quoting=none.",
                path,
                number,
            )
        yield number, cells
        if joined:
            yield from rows


def under_header(path: Path, rows: Numbered[list[str]], hint: str = "") -> Numbered[Record]:
    """The first of the rows names the others' cells."""
    line, header = next(rows)
    names = [column_key(cell.strip().strip('"')) for cell in header]
    while not names[-1]:
        names.pop()
    for name in names:
        if name and names.count(name) > 1:
            raise broken(path, line, f"two columns are called {name!r}")
    for number, cells in rows:
        if len(cells) != len(names):
            if not any(map(str.strip, cells)):
                cells = [""] * len(names)
            elif len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
                cause = f"{len(cells)} fields where the header has {len(names)}"
                raise broken(path, number, cause + (hint if len(cells) > len(names) else ""))
        if column_key(cells[0]) == names[0] and list(map(column_key, cells[: len(names)])) == names:
            raise broken(path, number, "the header is repeated here; remove this line")
        yield number, dict(zip(names, cells, strict=False))


def pick(record: Record, names: Iterable[str]) -> Any:
    """The value under the first of these names that the record has, or None."""
    for name in names:
        if name in record:
            return record[name]
    return None
