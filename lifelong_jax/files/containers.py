"""From a file of any kind to numbered records. What a record's fields mean is each system's business."""

import json
import logging
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

from lifelong_jax.errors import UserError, is_out_of_memory, unknown
from lifelong_jax.files import cells, tables, text
from lifelong_jax.files.memory import Rows
from lifelong_jax.files.tables import Wanted
from lifelong_jax.files.text import Numbered, Record, as_record
from lifelong_jax.task import SPLIT_NAMES

TABLES = ("table", "workbook")  # Their cells are all text.
_LABEL = re.compile(r"(?:^|\s)__label__(\S+)")

_log = logging.getLogger(__name__)


class Opened(NamedTuple):
    kind: str
    records: Numbered[Record]
    unit: str = "line"  # What their numbers count.
    names: Mapping[str, Sequence[str]] = {}  # Of the classes that a field gives by number.


def open_any(
    place: Path | Rows,
    wanted: Wanted,
    options: Mapping[str, str],
    plain: Callable[[Path], Opened | None],
    blank_rows: bool = False,
) -> Opened | None:
    """The place's records, or None for text that has no form that we know.

    Args:
        place: A file, a folder that `plain` knows, or rows in memory.
        wanted: The columns by which a table's header is found.
        options: The task's. `quoting` and `sheet` are read.
        plain: Opens a system's own formats, or gives None.
        blank_rows: Whether a table's blank rows are records too.
    """
    if isinstance(place, Rows):
        return Opened(
            "rows in memory",
            _numbered(place, place, "row"),
            "row",
            cells.class_names(getattr(place.given, "features", None)),
        )
    if place.is_dir():
        return plain(place)
    match suffix := text.suffix_of(place):
        case ".parquet":
            return _parquet(place)
        case ".xlsx":
            return Opened("workbook", _workbook(place, wanted, options.get("sheet"), blank_rows), "row")
        case ".yml" | ".yaml":
            return Opened("Rasa YAML", _rasa(place), "example")
    start = text.opening(place)
    if start.count("\0") > 2:
        raise UserError(
            f"{place} is not UTF-8 text. Save it as UTF-8 .csv or .jsonl, or as .xlsx or .parquet."
        )
    is_table = suffix in tables.TABLE_SUFFIXES
    if suffix in (".json", *text.JSONL_SUFFIXES) or (not is_table and re.match(r'\{\s*"|\[\s*[\[{]', start)):
        return _json(place)
    if _LABEL.search(start.partition("\n")[0]):
        return Opened("fastText", _fasttext(place))
    has_header = tables.find_header(place, text.read_lines(place), wanted)
    if not has_header and suffix != ".csv" and (own := plain(place)):
        return own
    if not (has_header or is_table):
        return None
    return Opened(
        "table", tables.read_table(place, text.read_lines(place), wanted, options.get("quoting"), blank_rows)
    )


def _numbered(place: object, items: Iterable[Any], unit: str) -> Numbered[Record]:
    return text.numbered(place, enumerate(items, 1), as_record, unit)


def is_json_lines(path: Path) -> bool:
    """Whether a line is a row. A file of one line is a document, which may be one row."""
    if text.suffix_of(path) in text.JSONL_SUFFIXES and not text.opening(path).startswith("[\n"):
        return not re.match(r"\[\s*\{", text.opening(path))
    try:
        first, _ = islice(text.filled_lines(path), 2)
        text.parse_json(first[1])
    except UserError, ValueError:
        return False
    return True


def _json(path: Path) -> Opened:
    if is_json_lines(path) or not text.opening(path):
        lines = text.filled_lines(path)
        return Opened("JSONL", text.numbered(path, lines, lambda line: as_record(text.parse_json(line))))
    content = text.read_json(path, as_typed=True)
    match content:
        case list():
            return Opened("JSON list", _numbered(path, content, "item"), "item")
        case {"data": [{"paragraphs": _} | {"title": _}, *_]} if (
            not {"text", "context"} & content["data"][0].keys()
        ):
            return Opened(
                "SQuAD JSON", _numbered(path, squad_questions(path, content), "question"), "question"
            )
        case {"data": list(items)} | {"rasa_nlu_data": {"common_examples": list(items)}}:
            return Opened("JSON list", _numbered(path, items, "item"), "item")
        case dict() if any(key.lower() in SPLIT_NAMES for key in content):
            splits = {
                key: rows
                for key, rows in content.items()
                if key.lower() in SPLIT_NAMES and isinstance(rows, list)
            }
            if unread := [
                key for key, rows in content.items() if key not in splits and isinstance(rows, list | dict)
            ]:
                _log.warning(
                    "%s: not read, as they are no list of a split's rows: %s.", path, ", ".join(unread)
                )
            records = (
                (number, {**record, "split": key})
                for key, rows in splits.items()
                for number, record in _numbered(f"{path}, {key}", rows, "item")
            )
            return Opened("JSON object of splits", records, "item")
    return Opened("JSONL", _numbered(path, [content], "line"))


def squad_questions(path: Path, content: Any) -> list[dict[str, Any]]:
    try:
        return [
            {"context": paragraph["context"], **question}
            for article in content["data"]
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not in SQuAD's format, data > paragraphs > context, qas ({error!r})."
        ) from None


def _fasttext(path: Path) -> Numbered[Record]:
    for number, line in text.filled_lines(path):
        labels = sorted({label.rstrip(",") for label in _LABEL.findall(line)})
        yield number, {"text": _LABEL.sub("", line).strip(), "label": "+".join(labels)}


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each of the libraries has its own errors for a damaged file.
        if is_out_of_memory(error):
            raise
        raise UserError(f"{path} cannot be read as {kind} ({' '.join(str(error).split())[:200]}).") from None


def _parquet(path: Path) -> Opened:
    import pyarrow.parquet

    def rows() -> Iterator[dict[str, Any]]:
        size = 0
        with _reading(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(1024):
                text.check_unpacked(path, size := size + batch.nbytes)
                yield from batch.to_pylist()

    with _reading(path, "Parquet"):
        about = json.loads((pyarrow.parquet.read_schema(path).metadata or {}).get(b"huggingface", "{}"))
    return Opened(
        "Parquet",
        _numbered(path, rows(), "row"),
        "row",
        cells.class_names(about.get("info", {}).get("features")),
    )


def _workbook(path: Path, wanted: Wanted, chosen: str | None, blank_rows: bool) -> Numbered[Record]:
    import openpyxl

    def rows(sheet: Any) -> Numbered[list[str]]:
        """From the header on, with cells as text and as many of them as the header has."""
        sheet.reset_dimensions()
        every = enumerate(([_shown(cell) for cell in row] for row in sheet.iter_rows(values_only=True)), 1)
        head = [
            *dropwhile(
                lambda one: not tables.is_header(one[1], wanted), islice(every, tables.HEADER_WITHIN_LINES)
            )
        ]
        blanks: list[int] = []
        for number, row in chain(head, every) if head else ():
            if any(map(str.strip, row)):
                yield from ((blank, []) for blank in blanks)
                yield number, row + [""] * (len(head[0][1]) - len(row))
                blanks.clear()
            elif blank_rows:
                blanks.append(number)

    with _reading(path, "a workbook"):
        with zipfile.ZipFile(path) as archive:
            text.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            sheets = {sheet.title: sheet for sheet in book.worksheets if next(rows(sheet), None)}
            if not sheets:
                raise tables.no_header(path, wanted)
            if chosen and chosen not in sheets:
                raise unknown(f"sheet of {path}:", chosen, sheets)
            are_splits = not chosen and len(sheets) > 1
            if are_splits and not all(title.lower() in SPLIT_NAMES for title in sheets):
                raise UserError(
                    f"{path} has rows in several sheets ({', '.join(sheets)}). Choose one by the option "
                    "sheet."
                )
            if not chosen and (
                unread := [
                    sheet.title
                    for sheet in book.worksheets
                    if sheet.title not in sheets and any(map(any, islice(sheet.values, 20)))
                ]
            ):
                _log.warning(
                    "%s: not read, as they have no such header: the sheets %s.", path, ", ".join(unread)
                )
            for title in [chosen] if chosen else sheets:
                for number, record in tables.under_header(path, rows(sheets[title])):
                    yield number, {**record, "split": title} if are_splits else record


def _shown(cell: Any) -> str:
    """A cell as the same sheet's CSV would have it, but a date in ISO's form."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return (
        ""
        if cell is None
        else str(cell).upper()
        if isinstance(cell, bool)
        else str(cell).removesuffix(" 00:00:00")
    )


def _rasa(path: Path) -> Numbered[Record]:
    import yaml

    with _reading(path, "YAML"):
        content = yaml.load(
            text.read_document(path), yaml.BaseLoader
        )  # Every value stays text: `no` is an intent.
    blocks = content.get("nlu") if isinstance(content, dict) else None
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise UserError(f"{path} is not Rasa's training data, which has a list under `nlu`.")
    if others := sorted({next(iter(block), "") for block in blocks if "intent" not in block}):
        _log.warning("%s: not read, as they are no intents: its blocks of %s.", path, ", ".join(others))
    # An alias repeats a block at no cost in bytes, and gives nothing new.
    blocks = list({id(block): block for block in blocks if "intent" in block}.values())

    def examples(block: dict[str, Any]) -> Iterator[Any]:
        given = block.get("examples") or ""
        if isinstance(given, str):
            return (
                line.strip().removeprefix("-")
                for line in given.splitlines()
                if line.strip()[:1] not in ("", "#")
            )
        return (one.get("text") if isinstance(one, dict) else one for one in given)

    return _numbered(
        path,
        ({"annot_utt": one, "intent": block["intent"]} for block in blocks for one in examples(block)),
        "example",
    )
