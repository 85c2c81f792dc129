"""The figures of one run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from lifelong_jax.report.canvas import INK, RULE, Canvas, Picture, pen
from lifelong_jax.report.runs import Curve, Run

_MOST_WITH_NUMBERS = 10


def heat_map(run: Run) -> Picture:
    stages, tasks, metrics = run.results["stages"], run.tasks, run.metrics
    columns = len(metrics) if len(tasks) <= 5 else 1
    numbered = len(tasks) <= _MOST_WITH_NUMBERS
    canvas = Canvas(len(metrics), columns, 1.0 + (0.45 if numbered else 0.2) * len(stages))
    for number, (panel, metric) in enumerate(zip(canvas.panels, metrics, strict=True)):
        score_ST = np.array(run.results["scores"][metric], dtype=float)
        mesh = panel.pcolormesh(score_ST, cmap="Blues", vmin=0, vmax=100, edgecolors="white", linewidth=1)
        panel.set(title=canvas.text(metric), ylim=(len(stages), 0))
        canvas.name_columns(panel, tasks, 110 // columns)
        names = ["all tasks"] if run.joint else [canvas.text(stage, 24) for stage in stages]
        panel.set_yticks(np.arange(len(stages)) + 0.5, [f"after {name}" for name in names])
        panel.tick_params(length=0, labelleft=number % columns == 0)
        panel.spines[:].set_visible(False)
        for (stage, task), score in np.ndenumerate(score_ST):
            if numbered:
                text, colour = "–" if np.isnan(score) else f"{score:.1f}", "white" if score > 58 else INK
                panel.text(task + 0.5, stage + 0.5, text, color=colour, ha="center", va="center")
            elif np.isnan(score):
                panel.add_artist(Rectangle((task, stage), 1, 1, color=RULE, fill=False, hatch="////"))
    if not numbered:
        canvas.figure.colorbar(mesh, ax=canvas.panels, aspect=40, fraction=0.03, pad=0.01)
    note = "Each column is a task, scored after every stage. A column that fades downwards was forgotten."
    note += " The table of each task has the rows and intervals."
    return canvas.finish("heat_map", "Score matrix", note)


def scores_through_training(run: Run) -> Picture:
    columns = len(run.metrics) if len(run.stages) <= 5 else 1
    canvas = Canvas(len(run.metrics), columns, 2.9)
    lines = {}
    for panel, metric in zip(canvas.panels, run.metrics, strict=True):
        for number, task in enumerate(run.tasks):
            lines[task] = draw_scores(panel, run.score_curve(task, metric), number)
        panel.set_title(canvas.text(metric))
        canvas.mark_stages(panel, stage_names(run), 110 // columns)
    canvas.legend(lines)
    note = "Each line is a task's score. The x axis names the task in training; a dot ends its stage."
    return canvas.finish("scores_through_training", "Scores through training", note)


def losses(run: Run) -> Picture:
    terms = [name for name in run.logged("train") if name.endswith(("_loss", "penalty"))]
    parts = ["loss", *(name for name in terms if any(run.curve("train", name).values()))]
    validation = run.curve("validation", "score")
    canvas = Canvas(2 if validation else 1, 1, 2.4, 0.3)
    lines = {}
    for number, name in enumerate(parts):
        curve = run.curve("train", name)
        marker = (
            "." if len(curve) < 20 * len(run.stages) and not run.long else ""
        )  # A stage may have a single point.
        (lines[name],) = canvas.panels[0].plot(*_by_stage(curve), **pen(number), linewidth=1.1, marker=marker)
    canvas.panels[0].set(title="training loss", ylim=(0, None))
    if validation:
        canvas.panels[1].plot(*_by_stage(validation), color=INK, marker="o", markersize=2.5, linewidth=1.1)
        canvas.panels[1].set_title("validation score")
    for panel in canvas.panels:
        canvas.mark_stages(panel, stage_names(run), 110)
    if len(lines) > 1:
        canvas.legend(lines)
    return canvas.finish("losses", "Losses", "Every stage is drawn equally wide, however long it trained.")


def draw_scores(panel: Axes, curve: Curve, number: int) -> Any:
    ends = [position.is_integer() for position in curve]
    panel.set_ylim(-3, 103)
    return panel.plot(list(curve), list(curve.values()), **pen(number), marker="o", markevery=ends or None)[0]


def stage_names(run: Run) -> Sequence[str]:
    return ["all tasks"] if run.joint else run.stages


def _by_stage(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """The points, with a gap wherever a stage begins."""
    position_N, value_N = np.array(list(curve)), np.array(list(curve.values()), dtype=float)
    starts = np.flatnonzero(np.diff(np.ceil(position_N))) + 1
    return np.insert(position_N, starts, np.nan), np.insert(value_N, starts, np.nan)
