"""The figures that compare runs."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.lines import Line2D

from lifelong_jax.report.canvas import GREY, INK, Canvas, Picture, pen
from lifelong_jax.report.papers import published
from lifelong_jax.report.run_figures import draw_scores, stage_names
from lifelong_jax.report.settings import Comparison, Setting, grouped
from lifelong_jax.report.tables import Spread, spread

_MOST_LINES, _MOST_PANELS = 12, 72


def side_by_side(comparison: Comparison) -> Picture:
    series, metrics = comparison.series(_pooled(comparison)), comparison.metrics
    canvas = Canvas(len(metrics), len(metrics), 0.7 + 0.27 * len(series))
    methods, marks = comparison.values("method"), {}
    for panel, metric in zip(canvas.panels, metrics, strict=True):
        for row, settings in enumerate(series.values()):
            if (found := _average(settings, metric)) is None:
                continue
            colour = pen(methods.index(settings[0].fields["method"]))["color"]
            panel.barh(row, found.mean, 0.68, xerr=found.std, color=colour, alpha=0.45, ecolor=INK)
            each = np.array([run.summary(metric) for setting in settings for run in setting.runs], float)
            (marks["a run"],) = panel.plot(each, [row] * len(each), ".", color=INK)
            panel.text(1.5, row, f"{found.mean:.1f}", va="center", fontsize=8)
            if (theirs := _published(settings, metric)) is not None:
                (marks["the paper"],) = panel.plot(theirs, row, "D", color=INK, markerfacecolor="white")
        panel.set(title=canvas.text(metric), xlim=(0, 100), ylim=(len(series) - 0.5, -0.5), yticks=[])
        panel.tick_params(axis="y", length=0)
        panel.grid(axis="x")
    canvas.panels[0].set_yticks(range(len(series)), [canvas.text(label) for label in series])
    canvas.legend(marks)
    return canvas.finish("methods", "Methods side by side", _spread_note(comparison))


def against(comparison: Comparison, field: str) -> Picture:
    """The average score against `gamma` or `exemplars`."""
    metrics, values = comparison.metrics, comparison.values(field)
    canvas = Canvas(len(metrics), len(metrics), 3.5)
    lines, marks = {}, {}
    for panel, metric in zip(canvas.panels, metrics, strict=True):
        for number, (label, settings) in enumerate(comparison.series(field, _pooled(comparison)).items()):
            if settings[0].ignores(field) or field not in settings[0].fields:
                if level := _average(settings, metric):
                    lines[label] = panel.axhline(level.mean, color=pen(number)["color"], linestyle=":")
                continue
            points = {
                values.index(value): (found, _published(same, metric))
                for value, same in sorted(grouped(settings, lambda setting: setting.fields[field]).items())
                if (found := _average(same, metric))
            }
            if not points:
                continue
            means = [found.mean for found, _ in points.values()]
            stds = [found.std or 0 for found, _ in points.values()]
            lines[label] = panel.errorbar(list(points), means, stds, **pen(number), marker="o", elinewidth=1)[
                0
            ]
            for position, (_, theirs) in points.items():
                if theirs is not None:
                    panel.plot(position, theirs, "D", color=pen(number)["color"], markerfacecolor="white")
                    marks["the paper"] = Line2D([], [], linestyle="", marker="D", color=GREY, mfc="white")
        panel.set(title=canvas.text(metric), xlabel=field)
        panel.set_xticks(range(len(values)), map(str, values))
        panel.grid(axis="y")
    canvas.legend(lines | marks)
    note = _spread_note(comparison)
    if any(setting.ignores(field) for setting in comparison.settings):
        note += f" A level dotted line is a method that does not use {field}."
    return canvas.finish(f"score_against_{field}", f"Score against {field}", note)


def through_training(comparison: Comparison) -> Iterator[Picture]:
    """Of the first metric: a panel for each task if all settings share an order, and one for each setting."""
    metric = comparison.metrics[0]
    settings = [setting for setting in comparison.settings if len(setting.runs[0].stages) > 1]
    if 1 < len(settings) <= _MOST_LINES and len({setting.fields["tasks"] for setting in settings}) == 1:
        yield _panel_per_task(comparison, settings, metric)
    if 0 < len(settings) <= _MOST_PANELS:
        yield _panel_per_setting(comparison, settings, metric)


def _panel_per_task(comparison: Comparison, settings: Sequence[Setting], metric: str) -> Picture:
    tasks = settings[0].runs[0].tasks
    columns = 2 if len(tasks) == 4 else min(len(tasks), 3)
    canvas, lines = Canvas(len(tasks), columns, 2.6), {}
    for panel, task in zip(canvas.panels, tasks, strict=True):
        for number, setting in enumerate(settings):
            lines[comparison.label(setting)] = draw_scores(panel, setting.score_curve(task, metric), number)
        panel.set_title(canvas.text(task, 30))
        canvas.mark_stages(panel, tasks, 110 // columns)
    canvas.legend(lines)
    note = "Each panel is a task, as the mean over seeds. The x axis names the task in training."
    return canvas.finish("tasks_through_training", f"Each task through training: {metric}", note)


def _panel_per_setting(comparison: Comparison, settings: Sequence[Setting], metric: str) -> Picture:
    # A full grid gets a row for each method, as in the LAMAL paper's Figure 3.
    across = len(comparison.values(comparison.axis or "gamma"))
    columns = across if 2 < across <= 6 and len(settings) % across == 0 else min(len(settings), 4)
    canvas, lines = Canvas(len(settings), columns, 2.1), {}
    for panel, setting in zip(canvas.panels, settings, strict=True):
        run = setting.runs[0]
        for task in run.tasks:
            lines[task] = draw_scores(panel, setting.score_curve(task, metric), comparison.tasks.index(task))
        title = canvas.text(comparison.label(setting, "tasks"), 70)
        panel.set_title(textwrap.fill(title, max(26, 120 // columns)), fontsize=8.5)
        canvas.mark_stages(panel, stage_names(run), 110 // columns)
    canvas.legend(lines)
    note = "Each line is a task, as the mean over seeds. The x axis names the task in training."
    return canvas.finish("settings_through_training", f"Each setting through training: {metric}", note)


def _pooled(comparison: Comparison) -> str | None:
    return "tasks" if comparison.reorders else None


def _spread_note(comparison: Comparison) -> str:
    over = "seeds and task orders" if comparison.reorders else "seeds"
    return f"The average over tasks after the last stage: its mean and standard deviation over {over}."


def _average(settings: Sequence[Setting], metric: str) -> Spread | None:
    return spread(run.summary(metric) for setting in settings for run in setting.runs)


def _published(settings: Sequence[Setting], metric: str) -> float | None:
    """The paper's mean over the same settings, if it has every one of them."""
    figures = [next(iter(published(setting, metric).values()), None) for setting in settings]
    found = spread(figures)
    return found.mean if found and None not in figures else None
