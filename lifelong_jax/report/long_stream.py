"""The figures and tables of a run with too many tasks to give each a line or a column."""

from statistics import fmean

import numpy as np
from matplotlib.ticker import MaxNLocator

from lifelong_jax import scores
from lifelong_jax.report.canvas import GREY, Canvas, Picture, pen
from lifelong_jax.report.runs import Run
from lifelong_jax.report.tables import Cell, Table

_LOSSES_SHOWN = 10


def scores_by_task(run: Run) -> Picture:
    canvas, lines = Canvas(len(run.metrics), 1, 2.0, 0.3), {}
    places = range(1, len(run.tasks) + 1)
    for panel, metric in zip(canvas.panels, run.metrics, strict=True):
        matrix, first = run.results["scores"][metric], scores.when_learned(run.results, metric)
        (lines["each task when learned"],) = panel.plot(
            places, np.array([*map(first.get, run.tasks)], float), "o", color=GREY, mfc="none"
        )
        (lines["each task now"],) = panel.plot(places, matrix[-1], ".", color=pen(0)["color"])
        rounds = {
            stage: fmean(found)
            for stage, row in enumerate(matrix, 1)
            if len(found := [score for score in row[:stage] if score is not None]) > stage / 2
        }
        (lines["mean of the tasks so far"],) = panel.plot(
            [*rounds], [*rounds.values()], color=pen(1)["color"]
        )
        panel.set(title=canvas.text(metric), ylim=(-3, 103))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.grid(axis="y")
    canvas.legend(lines)
    note = "The x axis is a task's place in the stream. A dot below its ring is a task that has lost score."
    return canvas.finish("scores_by_task", "Scores along the stream", note)


def largest_losses(run: Run) -> Table:
    found = [
        (first - now.score, task, metric, first, now)
        for metric in run.metrics
        for learned in [scores.when_learned(run.results, metric)]
        for task, now in run.final(metric).items()
        if (first := learned.get(task)) is not None and first > now.score
    ]
    rows: list[list[Cell]] = [
        [task, metric, first, now.score, *(now.interval or (None, None)), now.rows]
        for _, task, metric, first, now in sorted(found, reverse=True)[:_LOSSES_SHOWN]
    ]
    header = ["task", "metric", "when learned", "now", "95% from", "to", "rows"]
    return Table("largest_losses", "The largest losses", header, rows, "results.json has every score.")
