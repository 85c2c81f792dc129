"""Lines and JSON from UTF-8 files, with errors that name the file and the line."""

import functools
import gzip
import json
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from lifelong_jax.errors import UserError

MAX_LINE_CHARACTERS = 1_000_000
TOO_LONG = f"it is over the limit of {MAX_LINE_CHARACTERS:,} characters"
MAX_DOCUMENT_BYTES = 1_000_000_000  # Of a JSON or YAML file that is parsed whole.
MAX_UNPACKED_BYTES, MAX_PACKING = 4_000_000_000, 200  # The second is a ratio, and counts above 100 MB.
MAX_DIGITS = 1000
JSONL_SUFFIXES = (".jsonl", ".ndjson")

type Record = Mapping[str, Any]

type Numbered[Item] = Iterator[tuple[int, Item]]


def _typed(number: str) -> str:
    if len(number) > MAX_DIGITS:
        raise UserError(f"a number has over {MAX_DIGITS:,} digits")
    return number


# Numbers stay as they were typed, so that a label is the same text in JSON and in CSV.
_DECODER = json.JSONDecoder(parse_int=_typed, parse_float=_typed)
_OPENING_CHARACTERS = 20_000
_NO_BREAK_SPACE = re.compile("[\xa0\u2007\u202f]")


def name_of(path: object) -> str:
    return "standard input" if path is None else str(path)


def suffix_of(path: Path) -> str:
    """In lower case, and before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def check_unpacked(path: Path, size: int) -> None:
    """Refuses a compressed file whose content has this many bytes, if that is past the limits."""
    if size > min(MAX_UNPACKED_BYTES, max(MAX_PACKING * path.stat().st_size, 100_000_000)):
        raise UserError(
            f"{path} unpacks to over {MAX_UNPACKED_BYTES / 1e9:g} GB, or over {MAX_PACKING} times its size. "
            "If it is meant to, unpack it first."
        )


@functools.lru_cache(maxsize=16)
def _unpacked_size(path: Path, modified: int) -> int:
    size = 0
    with gzip.open(path) as file:
        while chunk := file.read(1 << 22):
            check_unpacked(path, size := size + len(chunk))
    return size


def size_of(path: Path) -> int:
    """The bytes of its content."""
    return _unpacked_size(path, path.stat().st_mtime_ns) if is_gzip(path) else path.stat().st_size


@contextmanager
def _opened(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    try:
        size_of(path)
        opener: Any = gzip.open if is_gzip(path) else open
        with opener(path, "rt", encoding="utf-8-sig", errors=errors) as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def opening(path: Path) -> str:
    """A file's first characters after any white space, however long its lines are."""
    with _opened(path, "replace") as file:
        return file.read(_OPENING_CHARACTERS).lstrip()


def read_document(path: Path) -> str:
    with _opened(path) as file:
        if size_of(path) > MAX_DOCUMENT_BYTES:
            raise UserError(
                f"{path} is over the limit of {MAX_DOCUMENT_BYTES / 1e9:g} GB for one document. Use JSONL."
            )
        return file.read()


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Streams numbered lines without their ends."""
    with _opened(path) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
            line = line.removesuffix("\n")
            if len(line) > MAX_LINE_CHARACTERS:
                raise broken(path, number, TOO_LONG)
            yield number, line


def filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    return (item for item in read_lines(path) if item[1] and not item[1].isspace())


def read_json(path: Path, as_typed: bool = False) -> Any:
    """With `as_typed`, each number is its text."""
    document = read_document(path)
    try:
        return _DECODER.decode(document) if as_typed else json.loads(document)
    except json.JSONDecodeError as error:
        raise broken(path, error.lineno, f"invalid JSON ({error.msg})") from None
    except (RecursionError, ValueError, UserError) as error:
        cause = (
            "it is nested too deeply"
            if isinstance(error, RecursionError)
            else f"a number has over {MAX_DIGITS:,} digits"
        )
        raise UserError(f"{path} cannot be read: {cause}.") from None


def broken(path: object, number: int, cause: object, unit: str = "line") -> UserError:
    return UserError(f"{name_of(path)}, {unit} {number}: {str(cause).rstrip('.')}.")


def convert[Raw, Made](
    path: object, items: Iterable[tuple[int, Raw]], make: Callable[[Raw], Made], unit: str = "line"
) -> Iterator[Made]:
    """Applies `make` to numbered items, and adds the place to any UserError that it raises."""
    for number, item in items:
        try:
            yield make(item)
        except UserError as error:
            raise broken(path, number, error, unit) from None


def numbered[Raw](
    path: object, items: Iterable[tuple[int, Raw]], make: Callable[[Raw], Record], unit: str = "line"
) -> Numbered[Record]:
    """Like `convert`, but each result keeps its number."""
    for number, item in items:
        try:
            yield number, make(item)
        except UserError as error:
            raise broken(path, number, error, unit) from None


def parse_json(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise UserError(f"invalid JSON ({error.msg}, column {error.colno})") from None
    except RecursionError:
        raise UserError("the JSON is nested too deeply") from None


def as_record(value: Any) -> Record:
    """A mapping whose keys are in the form that `column_key` gives. A pair is a text and its labels."""
    if isinstance(value, (dict, Mapping)):
        keys = _keys(names := tuple(value))
        return value if keys == names else dict(zip(keys, value.values(), strict=True))
    if not (isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str)):
        raise UserError("a row must be a JSON object, or a pair of a text and its label")
    return {"text": value[0], **(as_record(value[1]) if isinstance(value[1], dict) else {"label": value[1]})}


@functools.lru_cache(maxsize=256)
def _keys(names: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(column_key(str(name)) for name in names)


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


# JSON leaves these raw, and some readers end a line at them.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")


def json_lines(rows: Iterable[Mapping[str, Any]]) -> str:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    text = "".join(f"{encode(row)}\n" for row in rows)
    for character in _LINE_BREAKS:
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text
