"""The tables that compare runs."""

import itertools
from collections.abc import Sequence
from typing import Any

from lifelong_jax.estimates import Estimate
from lifelong_jax.report.papers import published
from lifelong_jax.report.run_tables import INTERVAL, OVER_ROWS, split_name
from lifelong_jax.report.runs import Run, usable_share
from lifelong_jax.report.settings import Comparison, Setting, as_text, folder_names, unique
from lifelong_jax.report.tables import Cell, Spread, Table, spread


def summary(comparison: Comparison) -> Table:
    several = len(comparison.metrics) > 1
    header = ["setting", "seeds"]
    for metric in comparison.metrics:
        header += [
            metric,
            *(f"{metric} {name}" if several else name for name in (INTERVAL, "rows", OVER_ROWS, "paper")),
        ]
    header += [f"{comparison.metrics[0]} forgetting" if several else "forgetting", "yield (%)"]
    rows, sources = [], []
    for setting in comparison.settings:
        row: list[Cell] = [comparison.label(setting), len(setting.runs)]
        for metric in comparison.metrics:
            # Seeds are scored on the same rows, so more of them do not narrow the interval.
            interval = spread(run.interval(metric) for run in setting.runs)
            theirs = list(published(setting, metric).items())[:1]
            sources += [source for source, _ in theirs]
            row += [setting.summary(metric), interval and interval.mean, setting.runs[0].rows(metric) or None]
            row += [setting.summary(metric, "average_over_rows"), theirs[0][1] if theirs else None]
        row.append(setting.summary(comparison.metrics[0], "forgetting"))
        rows.append([*row, spread(usable_share(run.replay_counts) for run in setting.runs)])
    note = _note(comparison) + (f" Paper: {', '.join(sorted(set(sources)))}." if sources else "")
    folded = comparison.axis is not None
    return Table("summary", "Every setting", header, rows, note, folded).without_empty_columns()


def by_axis(comparison: Comparison, axis: str, metric: str) -> Table:
    """Methods by task orders, by single tasks or by exemplars, as the papers lay them out."""
    values = comparison.values(axis)
    header = ["setting", *(as_text(value) if axis == "tasks" else f"{axis}={value}" for value in values)]
    rows: list[list[Cell]] = []
    notes = [_note(comparison)]
    for label, settings in comparison.series(axis).items():
        columns: dict[Any, Setting] = {setting.fields.get(axis): setting for setting in settings}
        repeated = (
            len(settings) == 1 and settings[0].runs[0].joint and (comparison.reorders or axis != "tasks")
        )
        if repeated:
            columns = dict.fromkeys(values, settings[0])
            notes.append("A run on all tasks at once stands in every column.")
        found = [columns.get(value) for value in values]
        theirs = [published(setting, metric) if setting else {} for setting in found]
        lines: dict[str, Sequence[Spread | None]] = {label: [s.summary(metric) if s else None for s in found]}
        for source in unique(source for figures in theirs for source in figures):
            lines[f"↳ {source}"] = [spread([figures.get(source)]) for figures in theirs]
        for name, cells in lines.items():
            if any(cells):
                rows.append([name, *cells, *(_over_orders(cells, repeated) if comparison.reorders else ())])
    if comparison.reorders:
        header += ["average", "std"]
        notes.append("Average and std are over the orders, computed in the same way for a paper's row.")
    title = f"{metric} by {'task order' if comparison.reorders else axis}"
    return Table(f"{metric}_by_{axis}", title, header, rows, " ".join(unique(notes)))


def _over_orders(cells: Sequence[Spread | None], repeated: bool) -> tuple[Cell, Cell]:
    """An average over some of the orders would not compare with the other rows'."""
    found = spread(cell and cell.mean for cell in cells)
    if found is None or None in cells:
        return None, None
    return found.mean, None if repeated else found.std


def final_scores(comparison: Comparison, metric: str) -> Table:
    rows: list[list[Cell]] = [
        [
            comparison.label(setting),
            *(spread(one.score for one in _estimates(setting, metric, task)) for task in comparison.tasks),
        ]
        for setting in comparison.settings
    ]
    title = f"{metric} of each task after the last stage"
    return Table(f"final_{metric}", title, ["setting", *comparison.tasks], rows, folded=len(rows) > 12)


def task_scores(comparison: Comparison) -> Table:
    rows: list[list[Cell]] = []
    for setting, metric, task in itertools.product(comparison.settings, comparison.metrics, comparison.tasks):
        if found := _estimates(setting, metric, task):
            ends = [spread(one.interval[end] if one.interval else None for one in found) for end in (0, 1)]
            named: list[Cell] = [comparison.label(setting), task, metric]
            rows.append(
                [
                    *named,
                    spread(one.score for one in found),
                    *(end and end.mean for end in ends),
                    found[0].rows,
                ]
            )
    header = ["setting", "task", "metric", "score", "95% from", "to", "rows"]
    note = "An interval is over the task's rows, and is the mean of the seeds' own."
    return Table("task_scores", "Each task's rows and interval", header, rows, note, len(rows) > 12)


def _estimates(setting: Setting, metric: str, task: str) -> list[Estimate]:
    return [found for run in setting.runs if (found := run.final(metric).get(task))]


def run_list(runs: Sequence[Run]) -> Table:
    metrics = unique(metric for run in runs for metric in run.metrics)
    rows: list[list[Cell]] = [
        [
            name,
            run.config["seed"],
            "finished" if run.finished else f"{len(run.results['stages'])} of {len(run.stages)} stages",
            *(run.summary(metric) if run.finished else None for metric in metrics),
            round(sum(sum(phases.values()) for phases in run.results["seconds"])),
        ]
        for name, run in zip(folder_names(runs), runs, strict=True)
    ]
    header = ["folder", "seed", "state", *metrics, "seconds"]
    return Table("runs", "Runs", header, rows, folded=all(run.finished for run in runs) and len(rows) > 12)


def _note(comparison: Comparison) -> str:
    split = " or ".join(unique(split_name(setting.runs[0]) for setting in comparison.settings))
    return f"Average {split} score over tasks after the last stage: mean ± standard deviation over seeds."
