"""What a task's name on the command line stands for: a place, options, and a file for each split."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from lifelong_jax.errors import UserError, unknown
from lifelong_jax.files import memory
from lifelong_jax.files.tables import TABLE_SUFFIXES
from lifelong_jax.files.text import JSONL_SUFFIXES, as_text, read_json
from lifelong_jax.paths import DATA
from lifelong_jax.task import IN_MEMORY

SAMPLES = DATA / "samples"
SHARED_OPTIONS = ("name", "hold_out")
FILE_OPTIONS = ("prefix", "quoting")

_SUFFIXES = ("", ".json", ".txt", ".conll", ".iob", ".bio", *JSONL_SUFFIXES, *TABLE_SUFFIXES)
_SPLIT_FILE = re.compile(
    r"(?:(?P<prefix>[^.].*?)(?:_to_squad)?[-_.])?(?P<split>train|valid|validation|val|dev|test)"
    r"(?:-v\d+\.\d+)?(?P<suffix>\.\w+)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Source:
    """`PLACE?key=value&key=value`. In a value, a comma is written %2C and an ampersand %26."""

    place: str
    options: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Source:
        # A folder's own name may hold a question mark, so the longest place that exists wins.
        cuts = [len(text), *(mark.start() for mark in reversed(list(re.finditer(r"\?", text))))]
        cut = next((cut for cut in cuts if os.path.exists(text[:cut])), cuts[-1])  # noqa: PTH110
        options = {}
        for pair in filter(None, text[cut + 1 :].split("&")):
            key, equals, value = pair.partition("=")
            if not equals:
                raise UserError(f"The option {pair!r} in {text!r} is not of the form key=value.")
            options[key] = as_text(unquote(value), key)
        return cls(text[:cut], options)

    def __str__(self) -> str:
        pairs = "&".join(f"{key}={quote(value, safe='+:/')}" for key, value in self.options.items())
        return f"{self.place}?{pairs}" if pairs else self.place

    def check(self, known: Collection[str]) -> None:
        for key in self.options:
            if key not in known:
                raise unknown(f"option of {self.place}:", key, known)


@dataclass(frozen=True)
class Folder:
    """A user's own task, in files or in memory, or a bundled sample."""

    name: str
    source: Source  # As given, with an absolute place.
    options: Mapping[str, str]  # Those of task.json, overridden by the source's.
    files: Mapping[str, Path | memory.Rows]
    prefix: str = ""  # What the files' names have before the split's, as `woz.en` in LAMOL's.


def find_folder(source: Source, built_in: Collection[str], known_options: Collection[str]) -> Folder:
    """A lone file is a task too: all of its rows are the training split."""
    if source.place.startswith(IN_MEMORY):
        found = memory.find(source.place)
        Source(found.name, found.options).check([*SHARED_OPTIONS, *known_options])
        return Folder(found.name, source, found.options, found.splits)
    bundled = source.place in built_in
    path = SAMPLES / source.place if bundled else Path(os.path.abspath(os.path.expanduser(source.place)))  # noqa: PTH100, PTH111
    if not source.place or not os.path.exists(path):  # noqa: PTH110
        if os.sep in source.place or "." in source.place:
            raise UserError(f"There is no folder or file {source.place}.")
        raise UserError(f"{unknown('task', source.place, built_in)} No folder has that name either.")
    options = {**_read_options(path / "task.json"), **source.options}
    Source(source.place, options).check([*SHARED_OPTIONS, *FILE_OPTIONS, *known_options])
    source = source if bundled else Source(str(path), source.options)
    if not path.is_dir():
        return Folder(options.get("name") or path.stem, source, options, {"train": path})
    prefix, files = _split_files(path, options.get("prefix"))
    name = options.get("name") or options.get("prefix") or path.name
    return Folder(name, source, options, files, prefix)


def _read_options(path: Path) -> dict[str, str]:
    options = read_json(path) if path.is_file() else {}
    if not isinstance(options, dict):
        raise UserError(f"{path} must hold one JSON object of options.")
    return {key: as_text(value, f"{key} in {path}") for key, value in options.items()}


def _split_files(folder: Path, prefix: str | None) -> tuple[str, dict[str, Path]]:
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}.") from None
    for path in paths:
        if match := _SPLIT_FILE.fullmatch(path.name):
            split = match["split"].lower()
            found[match["prefix"] or ""][split if split in ("train", "test") else "valid"].append(path)
    if not found:
        raise UserError(f"{folder} has no train or test file, such as train.jsonl or train.csv.")
    if prefix is None:
        prefix = min(found)
        if prefix and len(found) > 1:
            raise UserError(f"{folder} holds several tasks ({', '.join(found)}). Add ?prefix={prefix}.")
    if prefix not in found:
        raise unknown(f"prefix in {folder}:", prefix, found)
    return prefix, {split: _only_file(paths) for split, paths in found[prefix].items()}


def _only_file(paths: list[Path]) -> Path:
    readable = [path for path in paths if path.suffix.lower() in _SUFFIXES]
    if not readable:
        raise UserError(f"Cannot read {paths[0]}: save it as .csv or .jsonl.")
    if len(readable) > 1:
        raise UserError(f"{readable[0]} and {readable[1].name} are the same split. Keep one of them.")
    return readable[0]
