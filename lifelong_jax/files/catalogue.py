"""The public data sets: where their files come from, and how they are parsed."""

import csv
import hashlib
import logging
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from lifelong_jax.errors import UserError
from lifelong_jax.paths import DATA

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """One table of data/catalogue.toml, which describes the fields."""

    name: str
    system: str
    about: str
    credit: str
    folder: str
    address: str
    splits: Mapping[str, Sequence[str]]
    sizes: Mapping[str, int]
    sha256: Mapping[str, str] = field(default_factory=dict)
    keys: Mapping[str, str] = field(default_factory=dict)
    archive: str = ""
    metric: str = ""

    def files(self, splits: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(file for split in splits for file in self.splits[split]))

    @property
    def downloads(self) -> dict[str, str]:
        """The address of each file to fetch. Nothing is fetched without a checksum."""
        names = [self.archive] if self.archive else self.files(self.splits)
        return {name: self.address + name for name in names if name in self.sha256}

    def directions(self, files: Sequence[str], data_dir: str) -> str:
        """Tells a user how to supply these files."""
        if self.archive:
            fetch = f"Take {', '.join(files)} from {self.address}{self.archive}"
        else:
            fetch = f"Fetch {', '.join(self.address + file for file in files)}"
        how = "" if data_dir else ", where DIR is your data_dir or LIFELONG_DATA_DIR"
        them = "it" if len(files) == 1 else "them"
        return f"{fetch} and put {them} in {Path(data_dir or 'DIR', self.folder)}{how}."


@cache
def catalogue() -> dict[str, Entry]:
    tables = tomllib.loads((DATA / "catalogue.toml").read_text(encoding="utf-8"))
    return {name: Entry(name=name, **table) for name, table in tables.items()}


def names_of(system: str) -> tuple[str, ...]:
    return tuple(name for name, entry in catalogue().items() if entry.system in (system, "both"))


def find_data_dir(data_dir: str) -> str:
    """The setting, else LIFELONG_DATA_DIR, else nothing."""
    data_dir = data_dir or os.environ.get("LIFELONG_DATA_DIR", "")
    return str(Path(data_dir).expanduser()) if data_dir else ""


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Dataset[Row: tuple[Any, ...]]:
    """A catalogue entry with the parser that takes one split's files, in order, and then any key."""

    entry: Entry
    parse: Callable[..., Iterable[Row]]
    row_type: type[Row]
    data_dir: str = ""

    @property
    def folder(self) -> Path | None:
        """Where the user keeps the raw files, if any are there."""
        folder = Path(self.data_dir, self.entry.folder)
        there = self.data_dir and any(
            (folder / file).exists() for file in self.entry.files(self.entry.splits)
        )
        return folder if there else None

    def parse_split(self, folder: Path, split: str) -> list[Row]:
        paths = [folder / file for file in self.entry.splits[split]]
        if missing := [path.name for path in paths if not path.is_file()]:
            directions = self.entry.directions(missing, self.data_dir)
            raise UserError(f"The {split} split of {self.entry.name} is missing. {directions}")
        key = [self.entry.keys[split]] if self.entry.keys else []
        try:
            return list(self.parse(*paths, *key))
        except (LookupError, TypeError, ValueError, AttributeError, StopIteration, csv.Error) as error:
            raise UserError(f"{paths[0]} is not in the format of {self.entry.name} ({error!r}).") from None

    def is_published(self, rows: Mapping[str, Sequence[Any]]) -> bool:
        """Whether train and test have the published sizes, and checksums where those are known."""
        if any(len(rows[split]) != self.entry.sizes[split] for split in ("train", "test")):
            return False
        for file in self.entry.files(("train", "test")):
            if (
                self.folder
                and file in self.entry.sha256
                and sha256_of(self.folder / file) != self.entry.sha256[file]
            ):
                _log.warning("%s differs from the published file.", self.folder / file)
                return False
        return True
