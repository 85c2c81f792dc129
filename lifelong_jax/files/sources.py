"""What a task's name on the command line stands for: a place, options, and a file for each split."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from lifelong_jax.errors import UserError, unknown
from lifelong_jax.files import memory
from lifelong_jax.files.catalogue import catalogue
from lifelong_jax.files.cells import listed
from lifelong_jax.files.tables import TABLE_SUFFIXES
from lifelong_jax.files.text import JSONL_SUFFIXES, as_text, is_gzip, read_json, suffix_of
from lifelong_jax.paths import DATA
from lifelong_jax.task import IN_MEMORY, SPLIT_NAMES, SPLITS

SAMPLES = DATA / "samples"
SHARED_OPTIONS = ("name", "hold_out")
FILE_OPTIONS = ("prefix", "quoting", "sheet", "label_names", *(f"{split}_files" for split in SPLITS))

_DATA_SUFFIXES = (
    *(*JSONL_SUFFIXES, *TABLE_SUFFIXES, ".json", ".parquet", ".xlsx", ".xls", ".arrow", ".yml", ".yaml"),
    *(".txt", ".conll", ".conllu", ".iob", ".iob2", ".bio"),
)
_OTHER_SUFFIXES = (
    ".py",
    ".ipynb",
    ".md",
    ".sh",
    ".log",
    ".bak",
    ".tmp",
    ".lock",
    ".png",
    ".pdf",
    ".zip",
    ".pkl",
)
_NO_DATA = re.compile(
    r"[.~].*|task\.json|dataset_infos?\.json|.*_answers\.json|(readme|licen[cs]e|expected)\b.*", re.I
)
_SPLIT_FILE = re.compile(
    rf"(?:(?P<prefix>[^.~].*?)(?:_to_squad)?[-_. ])?(?P<split>{'|'.join(SPLIT_NAMES)})(?:[-_]?(?:data|set))?"
    r"(?:-v\d+\.\d+)?(?P<part>[-_. ]?(?:part[-_]?)?\d+(?:-of-\d+(?:-\w+)?)?)?(?:\.\w+)?(?:\.gz)?",
    re.IGNORECASE,
)

_log = logging.getLogger(__name__)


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
    files: Mapping[str, Sequence[Path | memory.Rows]]  # By split.
    prefix: str = ""  # What the files' names have before the split's, as `woz.en` in LAMOL's.


def find_folder(
    source: Source, built_in: Collection[str], known_options: Collection[str], elsewhere: str = ""
) -> Folder:
    """A lone file is a task too. `elsewhere` is the advice for the other system's built-in tasks."""
    if source.place.startswith(IN_MEMORY):
        found = memory.find(source.place)
        Source(found.name, found.options).check([*SHARED_OPTIONS, "label_names", *known_options])
        return Folder(
            found.name, source, found.options, {split: [rows] for split, rows in found.splits.items()}
        )
    bundled = source.place in built_in
    path = SAMPLES / source.place if bundled else Path(os.path.abspath(os.path.expanduser(source.place)))  # noqa: PTH100, PTH111
    if not source.place or not os.path.exists(path):  # noqa: PTH110
        if source.place and (source.place in catalogue() or source.place in os.listdir(SAMPLES)):  # noqa: PTH208
            raise UserError(f"{source.place} is a task for another preset. {elsewhere}")
        if os.sep in source.place or "." in source.place:
            raise UserError(f"There is no folder or file {source.place}.")
        raise UserError(f"{unknown('task', source.place, built_in)} No folder has that name either.")
    options = {**_read_options(path / "task.json"), **source.options}
    Source(source.place, options).check([*SHARED_OPTIONS, *FILE_OPTIONS, *known_options])
    source = source if bundled else Source(str(path), source.options)
    if not path.is_dir():
        stem = Path(path.stem).stem if is_gzip(path) else path.stem
        return Folder(options.get("name") or stem, source, options, {"train": [path]})
    prefix, files = _split_files(path, options)
    name = options.get("name") or options.get("prefix") or path.name
    return Folder(name, source, options, files, prefix)


def _read_options(path: Path) -> dict[str, str]:
    options = read_json(path, as_typed=True) if path.is_file() else {}
    if not isinstance(options, dict):
        raise UserError(f"{path} must hold one JSON object of options.")
    return {
        key: "\n".join(
            as_text(one, f"{key} in {path}") for one in (value if isinstance(value, list) else [value])
        )
        for key, value in options.items()
    }


def _listing(folder: Path) -> list[Path]:
    """In natural order, so that part 10 follows part 9, and without what is surely no data."""
    try:
        paths = [
            path
            for path in folder.iterdir()
            if not _NO_DATA.fullmatch(path.name) and suffix_of(path) not in _OTHER_SUFFIXES
        ]
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}.") from None
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def _split_files(folder: Path, options: Mapping[str, str]) -> tuple[str, dict[str, list[Path]]]:
    """The prefix of the files' names, and each split's files. Any others that look like data are named."""
    paths, prefix = _listing(folder), options.get("prefix", "")
    found: dict[str, dict[str, list[re.Match[str]]]] = defaultdict(lambda: defaultdict(list))
    for match in filter(None, (_SPLIT_FILE.fullmatch(path.name) for path in paths)):
        found[match["prefix"] or ""][SPLIT_NAMES[match["split"].lower()]].append(match)
    chosen = {
        split: _matching(folder, options[f"{split}_files"]) for split in SPLITS if f"{split}_files" in options
    }
    data = [
        path
        for path in paths
        if path.is_file() and (suffix_of(path) in _DATA_SUFFIXES or _SPLIT_FILE.fullmatch(path.name))
    ]
    if not (found or chosen):
        if (
            folder / "data" in paths and (folder / "data").is_dir()
        ):  # As Rasa and the Hugging Face hub have it.
            return _split_files(folder / "data", options)
        if len(lone := [path for path in data if path.stem == "nlu"] or data) != 1:
            advice = " Name its files by the option train_files." if data else ""
            raise UserError(f"{folder} has no train or test file, such as train.jsonl or train.csv.{advice}")
        chosen = {"train": lone}
    if not prefix and (prefix := min(found, default="")) and len(found) > 1:
        if not chosen:
            raise UserError(f"{folder} holds several tasks ({', '.join(found)}). Add ?prefix={prefix}.")
        prefix = ""
    elif prefix and prefix not in found:
        raise unknown(f"prefix in {folder}:", prefix, found)
    files = {
        split: _parts(folder, matches) for split, matches in found[prefix].items() if split not in chosen
    } | chosen
    used = {path for own in files.values() for path in own}
    if "prefix" not in options and (unread := [path.name for path in data if path not in used]):
        _log.warning(
            "%s: not read: %s. Options such as train_files=train*.csv choose files.",
            folder,
            ", ".join(unread),
        )
    return prefix, files


def _matching(folder: Path, patterns: str) -> list[Path]:
    if any(Path(pattern).is_absolute() or not pattern for pattern in listed(patterns) or [""]):
        raise UserError(f"Name files within {folder}, as in train*.csv, not {patterns!r}.")
    if not (paths := sorted({path for pattern in listed(patterns) for path in folder.glob(pattern)})):
        raise UserError(f"{folder} has no file like {patterns}.")
    return paths


def _parts(folder: Path, matches: Sequence[re.Match[str]]) -> list[Path]:
    """One file, or numbered ones if there is no other. `train2` beside `train` may be a later version."""
    whole = [folder / match[0] for match in matches if not match["part"]]
    paths = whole or [folder / match[0] for match in matches]
    if len(whole) > 1 or len(set(map(suffix_of, paths))) > 1:
        paths = [path for path in paths if suffix_of(path) in ("", *_DATA_SUFFIXES)] or paths
        if len(paths) > 1:
            raise UserError(
                f"{paths[0]} and {paths[1].name} are the same split. Keep one, or choose by the option "
                "train_files."
            )
    return _listing(paths[0]) if paths[0].is_dir() and not (paths[0] / "seq.in").exists() else paths
