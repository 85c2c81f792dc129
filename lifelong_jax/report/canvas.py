"""What all figures share: the look, users' text as labels, and the PNG."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lifelong_jax.report.tables import shown
from lifelong_jax.scores import SHORT_STREAM

WIDTH = 10.0  # Inches; the page shows it at 96 pixels each.
INK, GREY, RULE = "#1c2430", "#667085", "#e4e7ec"
_COLOURS = (
    "#2563b0",
    "#e07b1a",
    "#2a9461",
    "#cc3d4e",
    "#7d5bb5",
    "#8a5a44",
    "#d065ad",
    "#17a2b8",
    "#9a9a20",
    GREY,
)
_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b8bfca",
    "axes.axisbelow": True,
    "grid.color": RULE,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    **dict.fromkeys(("text.color", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), GREY),
}


@dataclass(frozen=True)
class Picture:
    name: str  # Of its file.
    title: str
    png: bytes
    note: str


@contextmanager
def styled() -> Iterator[None]:
    """Our look, whatever the user's matplotlibrc says, and without changing theirs."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


def pen(number: int) -> dict[str, Any]:
    """A colour and a dash pattern, which first repeat after forty."""
    dashes, colour = divmod(number, len(_COLOURS))
    return {"color": _COLOURS[colour], "linestyle": ("-", "--", ":", "-.")[dashes % 4]}


class Canvas:
    """A figure of `count` panels in rows of `columns`."""

    def __init__(self, count: int, columns: int, row_height: float, extra_height: float = 0.0) -> None:
        rows = -(-count // columns)
        size = (max(WIDTH, 2.0 * columns), rows * row_height + extra_height)
        self.figure = Figure(figsize=size, layout="constrained")
        self.panels = [self.figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        self._font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
        self._footnotes: dict[str, int] = {}

    def text(self, text: str, longest: int = 60) -> str:
        """What is too long, or has letters that the font lacks, is cut short and spelt out in the caption."""
        text = shown(text)
        drawable = next((i for i, c in enumerate(text) if not self._font.get_char_index(ord(c))), len(text))
        if drawable == len(text) <= longest:
            return text
        number = self._footnotes.setdefault(text, len(self._footnotes) + 1)
        start = text[: min(drawable, longest - 4)]
        return f"{start}… [{number}]" if start else f"[{number}]"

    def legend(self, lines: dict[str, Any]) -> None:
        """Below the panels. Labels are set afterwards, since matplotlib hides those that start with `_`."""
        if lines:
            labels = [self.text(label) for label in lines]
            columns = max(1, min(len(labels), 125 // (max(map(len, labels)) + 9)))
            legend = self.figure.legend(
                lines.values(), ["-"] * len(labels), loc="outside lower center", ncols=columns
            )
            for text, label in zip(legend.get_texts(), labels, strict=True):
                text.set_text(label)
            self.figure.set_figheight(self.figure.get_figheight() + 0.2 * -(-len(labels) // columns))

    def name_columns(self, panel: Axes, columns: Sequence[str], room: int) -> None:
        """Names each unit of the x axis, which has `room` for so many letters."""
        names = [self.text(column, max(18, room // len(columns))) for column in columns]
        crowded = len(names) * (max(map(len, names)) + 1) > room
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        panel.set_xticks([column + 0.5 for column in range(len(names))], names, **slant)
        panel.tick_params(axis="x", length=0)

    def mark_stages(self, panel: Axes, stages: Sequence[str], room: int) -> None:
        """Makes each unit of the x axis a stage. A short stream's are named and shaded in turn."""
        panel.set_xlim(0, len(stages) * 1.015)
        if len(stages) <= SHORT_STREAM:
            self.name_columns(panel, stages, room)
            for stage in range(1, len(stages), 2):
                panel.axvspan(stage, stage + 1, color="#f4f6f9", linewidth=0, zorder=0)
        panel.grid(axis="y")

    def finish(self, name: str, title: str, note: str = "") -> Picture:
        png = io.BytesIO()
        self.figure.savefig(png, format="png", dpi=144, pil_kwargs={"compress_level": 4})
        footnotes = [f"[{number}] {text}" for text, number in self._footnotes.items()]
        return Picture(name, title, png.getvalue(), " ".join([note, *footnotes]).strip())
