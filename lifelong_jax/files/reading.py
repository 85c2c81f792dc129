"""From a task's files to its rows, with an account of how they were read."""

import functools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from lifelong_jax.errors import UserError
from lifelong_jax.files import cells, containers
from lifelong_jax.files.containers import Opened
from lifelong_jax.files.labels import Readers
from lifelong_jax.files.memory import Rows
from lifelong_jax.files.sources import Folder
from lifelong_jax.files.tables import Wanted
from lifelong_jax.files.text import Numbered, Record, broken, column_key
from lifelong_jax.runtime import collector_paused
from lifelong_jax.task import SPLIT_NAMES

LEFT_OUT = "left out"  # A field that a shape adds, with the reason, to a record that is not to be learned.
_SPLIT_FIELDS = ("split", "partition", "subset", "set")
# An unused field with such a name gets a warning, and not just a mention.
_TELLING = re.compile(
    "label|tag|intent|slot|span|entit|annot|categor|class|answer|output|target|instruct|question|prompt|system|"
    "context|input|choice|option|history|^(text|cats|ner)$"
)
_LABELS_SHOWN = 12

_log = logging.getLogger(__name__)


class Shape(NamedTuple):
    """A way in which some tool lays out a record."""

    name: str
    fields: set[str]  # It is known by having all of these.
    convert: Callable[[Record], Iterable[Record]]  # To records with the usual names, and without those.
    example: str  # As the manual shows it.


def shape_of(shapes: Sequence[Shape], record: Record) -> Shape | None:
    return next((shape for shape in shapes if shape.fields <= record.keys()), None)


def converted(shape: Shape, record: Record) -> list[Record]:
    try:
        return list(shape.convert(record))
    except LookupError, TypeError, ValueError, AttributeError:
        raise UserError(f"it has the fields of {shape.name}, but is not like {shape.example}") from None


def without(record: Record, *fields: str) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name not in fields}


def counted(title: str, labels: Iterable[str]) -> str:
    """As in "2 intents: book 40, cancel 12"."""
    counts = Counter(labels)
    shown = [f"{label[:40]} {count:,}" for label, count in counts.most_common()]
    if len(shown) > _LABELS_SHOWN:
        shown[_LABELS_SHOWN - 3 : -3] = ["..."]
    title = title.removesuffix("s") if len(counts) == 1 else title
    return f"{len(counts):,} {title}: {', '.join(shown)}" if counts else ""


class FileReader[Row]:
    """Reads one file. A system's subclass says what the fields of a record mean."""

    shapes: ClassVar[Sequence[Shape]]
    elsewhere: ClassVar[str]  # Names the other system's preset, for a file that does not suit this one.
    column_option: ClassVar[str]  # To name in advice.

    def __init__(self, options: Mapping[str, str]) -> None:
        self.options, self.kind = options, ""
        self.roles: dict[str, str] = {}  # What each field that was used became.
        self.fields: dict[str, None] = {}  # All that the records had.
        self.notes: Counter[str] = Counter()  # Each follows a count of rows.

    @property
    def wanted(self) -> Wanted:
        raise NotImplementedError

    def plain(self, path: Path) -> Opened | None:
        """The system's own formats of plain text."""
        return None

    def regrouped(self, place: object, records: Numbered[Record]) -> Numbered[Record]:
        """Where several records make one row."""
        return records

    def row(self, record: Record) -> Row:
        raise NotImplementedError

    def finished(self, place: object, rows: list[Row]) -> list[Row]:
        """What only the whole file can settle. It keeps the rows' number and order."""
        return rows

    def labels(self, rows: Sequence[Row]) -> Iterable[str]:
        """Lines that count the rows' labels."""
        raise NotImplementedError

    def open(self, place: Path | Rows, blank_rows: bool = False) -> Opened | None:
        return containers.open_any(place, self.wanted, self.options, self.plain, blank_rows)

    def read(self, place: Path | Rows) -> tuple[dict[str | None, list[Row]], str]:
        """The rows by the split that they name, or all under None, and the account."""
        try:
            if (opened := self.open(place)) is None:
                raise UserError(f"{place} has no header line, and is in no format that this preset reads.")
            self.kind = opened.kind
            with collector_paused():
                rows, splits, shapes = self._rows(place, opened)
        except UserError as error:
            is_unsuited = re.search(r"no header line|; the fields are|character spans", str(error))
            raise UserError(f"{error} {self.elsewhere}" if is_unsuited else str(error)) from None
        rows = self.finished(place, rows)
        by_split: dict[str | None, list[Row]] = {None: rows}
        named = {value: SPLIT_NAMES.get(str(value).strip().lower()) for value in set(splits)}
        if any(named.values()):
            if strange := [value for value, split in named.items() if not split]:
                raise UserError(
                    f"{place} gives some rows the split {strange[0]!r}. Use train, valid or test."
                )
            self.roles[next(name for name in _SPLIT_FIELDS if name in self.fields)] = "split"
            by_split = defaultdict(list)
            for row, value in zip(rows, splits, strict=True):
                by_split[named[value]].append(row)
        return by_split, self._account(place, [opened.kind, *shapes], rows)

    def _rows(self, place: object, opened: Opened) -> tuple[list[Row], list[str], list[str]]:
        rows, splits, row = [], [], self.row
        known: dict[tuple[str, ...], tuple[Shape | None, str]] = {}
        for number, record in self.regrouped(place, opened.records):
            if (keys := tuple(record)) not in known:
                shape, split = known[keys] = (
                    self._shape(record),
                    next((name for name in _SPLIT_FIELDS if name in record), ""),
                )
                self.fields |= dict.fromkeys([split] if shape else keys)
            shape, split = known[keys]
            try:
                if opened.names:
                    record = {
                        k: cells.named(v, opened.names[k]) if k in opened.names else v
                        for k, v in record.items()
                    }
                for one in converted(shape, record) if shape else (record,):
                    if shape:
                        self.fields |= dict.fromkeys(one)
                        if LEFT_OUT in one:
                            self.notes[f"left out ({one[LEFT_OUT]})"] += 1
                            continue
                    rows.append(row(one))
                    splits.append(split and str(record[split]))
            except UserError as error:
                raise broken(place, number, error, opened.unit) from None
        return rows, splits, list({shape.name: None for shape, _ in known.values() if shape})

    def _shape(self, record: Record) -> Shape | None:
        """None if the user has given one of its fields another use."""
        shape = shape_of(self.shapes, record)
        chosen = {column_key(value) for option, value in self.options.items() if option.endswith("_column")}
        return shape if shape and not chosen & {*shape.fields, "question"} else None

    def _account(self, place: object, kinds: Sequence[str], rows: Sequence[Row]) -> str:
        unused = [name for name in self.fields if name not in self.roles and name not in ("", LEFT_OUT)]
        if telling := [name for name in unused if _TELLING.search(name)]:
            _log.warning(
                "%s: not used: %s. An option such as %s can choose one.",
                place,
                ", ".join(telling),
                self.column_option,
            )
        for note, count in self.notes.items():
            _log.warning("%s: %d %s %s.", place, count, "row" if count == 1 else "rows", note)
        lines = [
            f"{place}: {', '.join(kinds)}; {len(rows):,} row{'s' * (len(rows) != 1)}",
            "fields: "
            + ", ".join(name if name == role else f"{name} as {role}" for name, role in self.roles.items()),
            f"unused: {', '.join(unused[:20])}" if unused else "",
            *(f"{count:,} {note}" for note, count in self.notes.items()),
            *self.labels(rows),
        ]
        return "\n  ".join(filter(None, lines))


def readers[Row](folder: Folder, kind: type[FileReader[Row]], accounts: list[str]) -> Readers[Row]:
    """For each split that the folder has, a function that reads it and adds to the `accounts`."""

    @functools.cache
    def of_file(place: Path | Rows) -> dict[str | None, list[Row]]:
        by_split, account = kind(folder.options).read(place)
        accounts.append(account)
        return by_split

    def read(split: str, places: Sequence[Path | Rows], is_alone: bool) -> list[Row]:
        rows: list[Row] = []
        for place in places:
            if is_alone:
                rows += of_file(place).get(split) or (
                    of_file(place).get(None, []) if split == "train" else []
                )
            elif len(of_file(place)) > 1:
                raise UserError(
                    f"{place} names several splits for its rows, though other files hold splits too. Give it "
                    "alone as the task."
                )
            else:
                rows += next(iter(of_file(place).values()))
        return rows

    if folder.files.keys() != {"train"}:
        return {
            split: functools.partial(read, split, places, False) for split, places in folder.files.items()
        }
    places = folder.files["train"]
    splits = {split or "train" for place in places for split in of_file(place)}
    return {split: functools.partial(read, split, places, True) for split in sorted(splits)}
