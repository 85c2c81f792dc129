"""A table, and its forms as Markdown and CSV. A `str` cell may be a user's, so it always stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import NamedTuple

from tabulate import tabulate


class Spread(NamedTuple):
    mean: float
    std: float | None  # The sample standard deviation; None for a single value.


type Cell = str | int | float | Spread | None


def spread(values: Iterable[float | None]) -> Spread | None:
    measured = [value for value in values if value is not None]
    return Spread(fmean(measured), stdev(measured) if len(measured) > 1 else None) if measured else None


@dataclass(frozen=True)
class Table:
    name: str  # Of its files.
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    folded: bool = False  # The page shows only the title until it is clicked.

    def without_empty_columns(self) -> Table:
        kept = [i for i in range(len(self.header)) if any(row[i] is not None for row in self.rows)]
        rows = [[row[i] for i in kept] for row in self.rows]
        return replace(self, header=[self.header[i] for i in kept], rows=rows)

    @property
    def alignments(self) -> list[str]:
        texts = (any(isinstance(row[i], str) for row in self.rows) for i in range(len(self.header)))
        return ["left" if text else "right" for text in texts]

    def markdown(self) -> str:
        header, *rows = (
            [_escaped(shown(cell)) if isinstance(cell, str) else shown(cell) for cell in row]
            for row in (self.header, *self.rows)
        )
        grid = tabulate(rows, header, "pipe", disable_numparse=True, colalign=self.alignments)
        return "\n\n".join(
            filter(None, (f"**{_escaped(shown(self.title))}**", grid, _escaped(shown(self.note))))
        )

    def csv(self) -> str:
        """Numbers are not rounded, and a spread takes a column of its own."""
        columns: list[list[Cell]] = []
        for name, *cells in zip(self.header, *self.rows, strict=True):
            columns.append([name, *(cell.mean if isinstance(cell, Spread) else cell for cell in cells)])
            stds = [cell.std if isinstance(cell, Spread) else None for cell in cells]
            if any(std is not None for std in stds):
                columns.append([f"{name} std", *stds])
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [_inert(cell) if isinstance(cell, str) else cell for cell in row]
            for row in zip(*columns, strict=True)
        )
        return text.getvalue()


_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# An underscore inside a word is no markup. The last two are where GitHub would make a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# A formula, or what a spreadsheet would turn into a number, a date or a time.
_NOT_TEXT = re.compile(r"\s*(?:[=+\-@＝＋－＠]|[\d\s.,:/%eE+-]*\d[\s%]*$)")


def shown(cell: Cell) -> str:
    """A cell as one line for people to read."""
    if cell is None:
        return "–"
    if isinstance(cell, str):
        return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], cell)
    if isinstance(cell, Spread):
        return shown(cell.mean) + ("" if cell.std is None else f" ± {cell.std:.2f}")
    return f"{cell:,}" if isinstance(cell, int) else f"{cell:z.2f}"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _inert(text: str) -> str:
    return f"'{shown(text)}" if _NOT_TEXT.match(text) else shown(text)
