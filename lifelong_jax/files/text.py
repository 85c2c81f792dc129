"""Lines and JSON from UTF-8 files, with errors that name the file and the line."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from lifelong_jax.errors import UserError

MAX_LINE_CHARACTERS = 1_000_000
TOO_LONG = f"it is over the limit of {MAX_LINE_CHARACTERS:,} characters"
JSONL_SUFFIXES = (".jsonl", ".ndjson")

type Record = Mapping[str, Any]

# Numbers stay as they were typed, so that a label is the same text in JSON and in CSV.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_NO_BREAK_SPACE = re.compile("[\xa0\u2007\u202f]")


def name_of(path: Path | None) -> str:
    return "standard input" if path is None else str(path)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Streams numbered lines without their ends."""
    with _opened(path) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
            line = line.removesuffix("\n")
            if len(line) > MAX_LINE_CHARACTERS:
                raise broken(path, number, TOO_LONG)
            yield number, line


def filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    return (item for item in read_lines(path) if item[1].strip())


def read_json(path: Path) -> Any:
    with _opened(path) as file:
        try:
            return json.load(file)
        except json.JSONDecodeError as error:
            raise broken(path, error.lineno, f"invalid JSON ({error.msg})") from None


def broken(path: Path | None, number: int, cause: object, unit: str = "line") -> UserError:
    return UserError(f"{name_of(path)}, {unit} {number}: {str(cause).rstrip('.')}.")


def convert[Raw, Made](
    path: Path | None, items: Iterable[tuple[int, Raw]], make: Callable[[Raw], Made], unit: str = "line"
) -> Iterator[Made]:
    """Applies `make` to numbered items, and adds the place to any UserError that it raises."""
    for number, item in items:
        try:
            yield make(item)
        except UserError as error:
            raise broken(path, number, error, unit) from None


def parse_record(line: str) -> Record:
    try:
        return as_record(_DECODER.decode(line))
    except json.JSONDecodeError as error:
        raise UserError(f"invalid JSON ({error.msg}, column {error.colno})") from None
    except RecursionError:
        raise UserError("the JSON is nested too deeply") from None


def as_record(value: Any) -> Record:
    """A mapping whose keys are in the form that `column_key` gives."""
    if not isinstance(value, dict | Mapping):
        raise UserError("a row must be a JSON object")
    return {column_key(key): item for key, item in value.items()}


def column_key(name: str) -> str:
    return name.strip().lower()


def as_text(value: Any, field: str) -> str:
    """A field as trimmed text, with composed accents and plain spaces. Null and NaN are a gap: empty."""
    if not isinstance(value, str):
        if value is None or value != value:
            return ""
        if not isinstance(value, int | float):
            raise UserError(f"{field} must be text or a number, not {type(value).__name__}")
        return json.dumps(value)
    if value.isascii():
        return value.strip()
    try:
        value.encode()
    except UnicodeEncodeError:
        raise UserError(f"{field} holds half of a surrogate pair") from None
    return _NO_BREAK_SPACE.sub(" ", unicodedata.normalize("NFC", value)).strip()
