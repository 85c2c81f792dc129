"""Reading utterances: named fields, `word:TAG <=> intent` lines, CoNLL columns and seq.in folders."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, zip_longest
from pathlib import Path

from cl_lstm_jax.tasks.utterance import (
    MAX_LABELS,
    MAX_TOKENS,
    TEXT_FIELDS,
    Utterance,
    as_words,
    is_tag,
    make_utterance,
)
from lifelong_jax.errors import UserError
from lifelong_jax.files.memory import Rows
from lifelong_jax.files.tables import TABLE_SUFFIXES, opening, pick, read_records
from lifelong_jax.files.text import (
    JSONL_SUFFIXES,
    Record,
    as_text,
    broken,
    column_key,
    convert,
    filled_lines,
    read_lines,
)

COLUMNS = {"tokens": TEXT_FIELDS, "tags": ("tags", "ner_tags"), "intent": ("intent", "label")}

_log = logging.getLogger(__name__)
_COMMENT = re.compile(r"#\s*(?P<key>[\w-]+)\s*[:=]\s*(?P<value>.*)")


def read_utterances(path: Path | Rows, options: Mapping[str, str]) -> list[Utterance]:
    """One split, in whichever format its file or folder has."""
    if isinstance(path, Path) and path.is_dir():
        rows = _read_parallel(path)
    elif isinstance(path, Rows) or has_fields(path):
        rows = _read_fields(path, options)
    else:
        first = opening(path).partition("\n")[0]
        inline = "<=>" in first or all(
            is_tag(word.rpartition(":")[2]) and ":" in word for word in first.split()
        )
        rows = read_inline(path) if inline else _read_columns(path)
    kept = _within_label_limit(path, rows)
    for label in ("tags", "intent"):
        if 0 < (bare := sum(getattr(row, label) is None for row in kept)) < len(kept):
            _log.warning("%s: %d of %d rows have no %s.", path, bare, len(kept), label)
    return kept


def has_fields(path: Path) -> bool:
    named = path.suffix.lower() in (*TABLE_SUFFIXES, *JSONL_SUFFIXES, ".json")
    return named or re.match(r'\{\s*"', opening(path)) is not None


def _within_label_limit(path: Path | Rows, rows: Iterable[Utterance]) -> list[Utterance]:
    kept: list[Utterance] = []
    tags: set[str] = set()
    intents: set[str | None] = set()
    for row in rows:
        kept.append(row)
        tags.update(row.tags or ())
        intents.add(row.intent)
        if len(tags) > MAX_LABELS or len(intents) > MAX_LABELS:
            kind = "tags" if len(tags) > MAX_LABELS else "intents"
            raise UserError(f"{path} is over the limit of {MAX_LABELS:,} different {kind}.")
    return kept


def _read_fields(path: Path | Rows, options: Mapping[str, str]) -> Iterator[Utterance]:
    chosen = {
        part: column_key(options[f"{part}_column"]) for part in COLUMNS if options.get(f"{part}_column")
    }
    names = {part: (chosen[part],) if part in chosen else COLUMNS[part] for part in COLUMNS}

    def utterance(record: Record) -> Utterance:
        for name in chosen.values():
            if name not in record:
                raise UserError(f"no field {name!r} among {', '.join(record)}")
        tags = pick(record, names["tags"])
        return make_utterance(
            as_words(pick(record, names["tokens"]), "tokens"),
            None if tags is None else as_words(tags, "tags"),
            as_text(pick(record, names["intent"]), "the intent"),
        )

    wanted = [names["tokens"], names["tags"] + names["intent"]]
    return read_records(path, utterance, wanted, options.get("quoting", "csv"))


def read_inline(path: Path) -> Iterator[Utterance]:
    """`word:TAG word:TAG <=> intent`. A word may hold colons, and the intent may be left out."""
    return convert(path, filled_lines(path), _inline_utterance)


def _inline_utterance(line: str) -> Utterance:
    text, arrow, intent = as_text(line, "the line").rpartition("<=>")
    pairs = [word.rpartition(":") for word in (text if arrow else intent).split()]
    tokens, colons, tags = zip(*pairs, strict=True) if pairs else ((), (), ())
    if not all(colons):  # The word itself may be empty, as it is in a few rows of SNIPS.
        raise UserError(f"{tags[colons.index('')][:40]!r} is not of the form word:TAG")
    return make_utterance(tokens, tags, intent.strip() if arrow else "")


def _read_columns(path: Path) -> Iterator[Utterance]:
    """A token a line with its tag last, a blank line after each utterance, and `# intent = NAME` above it."""
    tokens: list[str] = []
    tags: list[str] = []
    intent = ""
    for number, line in chain(read_lines(path), [(0, "")]):
        line = as_text(line, "the line")
        cells = line.split("\t" if "\t" in line else None)
        if not cells or cells[0].startswith("-DOCSTART-"):
            if tokens:
                yield make_utterance(tokens, tags, intent)
                tokens, tags, intent = [], [], ""
        elif (comment := _COMMENT.match(line)) and comment["key"].lower() == "intent":
            if tokens:
                raise broken(path, number, "an intent must come above its utterance, after a blank line")
            intent = comment["value"]
        elif len(cells) > 1 and is_tag(cells[-1].strip()) and not (comment and line.startswith("# ")):
            if len(tokens) == MAX_TOKENS:
                raise broken(path, number, f"the utterance is over the limit of {MAX_TOKENS:,} tokens")
            tokens.append(cells[0].strip())
            tags.append(cells[-1].strip())
        elif tokens or not line.startswith("#"):
            raise broken(
                path, number, "expected a token and its tag (O, B-label or I-label), or word:TAG pairs"
            )


def _read_parallel(folder: Path) -> Iterator[Utterance]:
    """seq.in, with seq.out, label or both beside it, line for line."""
    paths = [folder / "seq.in", *(folder / name for name in ("seq.out", "label") if (folder / name).exists())]

    def utterance(lines: tuple[tuple[int, str] | None, ...]) -> Utterance:
        texts = {path.name: line[1] for path, line in zip(paths, lines, strict=True) if line}
        if missing := [path.name for path in paths if path.name not in texts]:
            raise UserError(f"{missing[0]} has fewer filled lines than {next(iter(texts))}")
        tags = as_words(texts["seq.out"], "tags") if "seq.out" in texts else None
        return make_utterance(
            as_words(texts["seq.in"], "tokens"), tags, as_text(texts.get("label"), "the intent")
        )

    numbered = ((next(filter(None, lines))[0], lines) for lines in zip_longest(*map(filled_lines, paths)))
    return convert(paths[0], numbered, utterance)
