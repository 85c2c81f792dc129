"""A token a line, with a blank line after each utterance. The columns are told apart by what they hold."""

import functools
import operator
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from cl_lstm_jax.tasks.utterance import MAX_TOKENS, TEXT_FIELDS, as_tag
from lifelong_jax.errors import UserError
from lifelong_jax.files.text import Numbered, Record, broken, read_lines

_COMMENT = re.compile(r"#\s*(?P<key>[\w.-]+)\s*[:=]\s*(?P<value>.*)")
_CHUNKS = {"NP", "VP", "PP"}
_SAMPLE = 2000  # Utterances by which the columns are judged.


class _Block(NamedTuple):
    numbers: list[int]  # Of its lines,
    lines: list[list[str]]  # and their cells.
    intent: str


class Columns(NamedTuple):
    """Places in a line, counted from 0."""

    width: int
    tokens: int
    tags: int
    intent: int | None

    def __str__(self) -> str:
        named = {"words": self.tokens, "tags": self.tags, "intent": self.intent}
        return (
            ", ".join(f"{role} in column {n + 1}" for role, n in named.items() if n is not None)
            + f" of {self.width}"
        )


def _blocks(path: Path) -> Iterator[_Block]:
    numbers, lines, intent = list[int](), list[list[str]](), ""
    for number, line in chain(read_lines(path), [(0, "")]):
        cells = line.split()
        if not cells or cells[0] == "-DOCSTART-":
            if lines:
                yield _Block(numbers, lines, intent)
                numbers, lines, intent = [], [], ""
            continue
        if line[0] <= "#" or (
            " " in line and "\t" in line
        ):  # A blank cell, a comment, or a cell with a space.
            if comment := _COMMENT.match(line):
                intent = comment["value"].strip() if comment["key"].lower() in ("intent", "label") else intent
                if line[1] == " " or not as_tag(cells[-1]):
                    continue
            elif line[0] == "#" and not (lines or any(map(as_tag, cells[1:]))):
                continue
            if "\t" in line.rstrip():
                cells = [cell.strip() for cell in line.rstrip().split("\t")]
            elif len(cells) == 1 and line[0].isspace():
                cells.insert(0, "")
        if len(lines) == MAX_TOKENS:
            raise broken(path, number, f"the utterance is over the limit of {MAX_TOKENS:,} tokens")
        numbers.append(number)
        lines.append(cells)


def has_tags(opening: str) -> bool:
    """Whether most of a file's first lines have a tag beside something else."""
    lines = [line.split() for line in opening.splitlines()[:200] if line.strip() and line[0] != "#"]
    tags = [
        [cell for cell in cells if cell == "O" or (cell[0].isupper() and as_tag(cell))]
        for cells in lines
        if len(cells) > 1
    ]
    is_grid = len({*map(len, lines)}) == 1 and len(lines) > 3  # Bare labels are no tags, so only O counts.
    is_sure = any(tag not in ("I", "S", "M", "L", "E", "U") for own in tags for tag in own)
    return is_sure and (4 if is_grid else 2) * sum(map(bool, tags)) > len(lines)


def _chosen(options: Mapping[str, str], role: str, width: int) -> int | None:
    if (given := options.get(f"{role}_column")) is None:
        return None
    if not given.isdecimal() or not 1 <= int(given) <= width:
        raise UserError(
            f"{role}_column must be a number from 1 to {width} for a file without a header, not {given!r}"
        )
    return int(given) - 1


def _find(blocks: Sequence[_Block], options: Mapping[str, str]) -> Columns:
    ((width, _),) = Counter(
        len(cells) for block in blocks for cells in block.lines if len(cells) > 1
    ).most_common(1) or [(2, 0)]
    whole = [[cells for cells in block.lines if len(cells) == width] for block in blocks]
    values = [Counter(cells[n] for block in whole for cells in block) for n in range(width)]
    if (tags := _chosen(options, "tags", width)) is None:
        tagged = [
            n
            for n, own in enumerate(values)
            if sum(count for cell, count in own.items() if as_tag(cell)) > 0.9 * own.total()
        ]
        # CoNLL-2003 has phrases beside its names.
        marking = [
            n for n in tagged if values[n].keys() - {"O"} and not {cell[2:] for cell in values[n]} & _CHUNKS
        ]
        if len(marking) > 1:
            raise UserError(
                f"columns {marking[0] + 1} and {marking[1] + 1} both hold tags. Choose, as in "
                f"tags_column={marking[0] + 1}"
            )
        tags = (marking or tagged or [max(reversed(range(width)), key=lambda n: values[n]["O"])])[-1]

    rest = [n for n in range(width) if n != tags]
    worded = [n for n in rest if not all(re.fullmatch(r"[-_\d.]*", cell) for cell in values[n])] or rest
    steady = [n for n in worded if all(len({cells[n] for cells in block}) <= 1 for block in whole)]
    varied = [n for n in worded if n not in steady] or worded
    if (tokens := _chosen(options, "tokens", width)) is None:
        # Parts of speech are few, and in capitals. A lemma follows its word.
        most = max(len(values[n]) for n in varied)
        likely = [n for n in varied if len(values[n]) >= 0.7 * most]
        tokens = next((n for n in likely if not "".join(values[n]).isupper()), likely[0])
    intents = [
        n
        for n in steady
        if n != tokens and not "".join(values[n]).isupper() and len(values[n]) <= max(len(blocks) / 2, 8)
    ]
    if (
        (intent := _chosen(options, "intent", width)) is None
        and not any(block.intent for block in blocks)
        and max(map(len, whole)) > 1
    ):
        if len(intents) > 1:
            raise UserError(
                f"columns {intents[0] + 1} and {intents[1] + 1} may each be the intent. Choose, as in "
                f"intent_column={intents[0] + 1}"
            )
        intent = next(iter(intents), None)
    return Columns(width, tokens, tags, intent)


def read(path: Path, options: Mapping[str, str]) -> tuple[Columns, Numbered[Record]]:
    blocks = _blocks(path)
    sample = list(islice(blocks, _SAMPLE))
    if sample and (first := sample[0].lines[0])[0].lower() in TEXT_FIELDS and not any(map(as_tag, first[1:])):
        del sample[0].lines[0], sample[0].numbers[0]  # A header.
        sample = [block for block in sample if block.lines]
    # An intent may stand alone on each utterance's last line, or on its first.
    ends = (
        end
        for end in (-1, 0)
        if len(sample) > 1 and all(len(block.lines) > 1 == len(block.lines[end]) for block in sample)
    )
    alone = next(ends, None)
    try:
        columns = _find(sample, options) if sample else Columns(2, 0, 1, None)
    except UserError as error:
        raise UserError(f"{path}: {error}.") from None

    def records() -> Numbered[Record]:
        for numbers, lines, intent in chain(sample, blocks):
            if alone is not None and len(lines[alone]) == 1 < len(lines):
                (intent,), _ = lines.pop(alone), numbers.pop(alone)
            if {*map(len, lines)} != {columns.width} or "" in map(word, lines):
                lines = list(
                    filter(None, map(functools.partial(_mended, path, columns), numbers, lines, strict=True))
                )
            record = {"tokens": [*map(word, lines)], "tags": [*map(tag, lines)]}
            intent = lines[0][columns.intent] if lines and columns.intent is not None else intent
            yield numbers[0], {**record, "intent": intent} if intent else record

    word, tag = operator.itemgetter(columns.tokens), operator.itemgetter(columns.tags)
    return columns, records()


def _mended(path: Path, columns: Columns, number: int, cells: list[str]) -> list[str] | None:
    """A line's cells, as many as the others have, or None for a blank token that changes nothing."""
    if len(cells) > 2 == columns.width and columns.tags:  # A token that holds a space.
        cells = [" ".join(cells[:-1]), cells[-1]]
    elif 1 < len(cells) != columns.width and columns[1:] == (0, columns.width - 1, None):
        cells = [cells[0], *[""] * (columns.width - 2), cells[-1]]
    if len(cells) != columns.width:
        raise broken(path, number, f"expected a token and its tag, in {columns.width} columns")
    if not cells[columns.tokens] and cells[columns.tags][:1] not in "OI":
        raise broken(path, number, "the token is blank, though it begins or ends a slot")
    return cells if cells[columns.tokens] else None
