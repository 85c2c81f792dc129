"""What a report holds, and in which order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lifelong_jax.config import EXECUTION_FIELDS
from lifelong_jax.report import long_stream, run_figures, run_tables, sweep_figures, sweep_tables
from lifelong_jax.report.canvas import Picture
from lifelong_jax.report.runs import Run
from lifelong_jax.report.settings import Comparison, as_text, unique
from lifelong_jax.report.tables import Table
from lifelong_jax.scores import SHORT_STREAM

_SYSTEMS = {"lamal": "LAMAL", "cl_lstm": "CL-LSTM"}

type Part = Table | Picture


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    notices: list[str]
    headline: list[Table]  # Also printed.
    sections: dict[str, list[Part]]


def of_one(run: Run) -> Page:
    scores: list[Part] = []
    training: list[Part] = []
    if run.metrics and run.long:
        scores += [long_stream.scores_by_task(run), run_tables.task_scores(run)]
    elif run.metrics:
        scores += [run_figures.heat_map(run), *run_tables.matrices(run)]
        if len(run.stages) > 1 or run.config["eval_every_epoch"]:
            training.append(run_figures.scores_through_training(run))
    if run.logged("train"):
        training.append(run_figures.losses(run))
    settings = {field: value for field, value in run.config.items() if field not in EXECUTION_FIELDS}
    for task in run.data:
        settings |= {
            f"{field} for {task['name']}": value for field, value in task.get("overrides", {}).items()
        }
    sections: dict[str, list[Part]] = {
        "Scores": scores,
        "Mistakes": [
            run_tables.made_worse(run.results),
            *run_tables.label_tables(run.results.get("tallies", {})),
        ],
        "Training": training,
        "Pseudo samples": [run_tables.replay_yield(run), run_tables.replay_samples(run)],
        "Data and settings": [_data([run]), _settings(settings | {"tasks": run.tasks}, "Settings")],
    }
    tasks = f"{len(run.tasks)} tasks" if run.long else as_text(run.tasks)
    subtitle = f"{_systems([run])}, method {run.config['method']}, on {tasks}"
    notices = [] if run.finished else ["This run is not finished. Its train command resumes it."]
    headline = [
        run_tables.summary(run),
        long_stream.largest_losses(run) if run.long else run_tables.task_scores(run),
    ]
    return Page(run.path.name.replace(",", ", "), subtitle, notices, headline, sections)


def of_several(runs: Sequence[Run]) -> Page:
    finished = [run for run in runs if run.finished]
    comparison, long = Comparison(finished), any(run.long for run in runs)
    headline: list[Table] = []
    sections: dict[str, list[Part]] = {}
    if metrics := comparison.metrics:
        headline.append(sweep_tables.summary(comparison))
        if axis := comparison.axis:
            headline += (sweep_tables.by_axis(comparison, axis, metric) for metric in metrics)
        varied = [field for field in ("gamma", "exemplars") if len(comparison.values(field)) > 1]
        sections["Comparison"] = [
            *(sweep_figures.against(comparison, field) for field in varied),
            sweep_figures.side_by_side(comparison),
            *(sweep_tables.final_scores(comparison, metric) for metric in ([] if long else metrics)),
            sweep_tables.task_scores(comparison),
        ]
        sections["Training"] = [] if long else list(sweep_figures.through_training(comparison))
    usual = _settings(comparison.usual, "Settings, unless a row names another value")
    sections["Data and settings"] = [_data(runs), usual, sweep_tables.run_list(runs)]
    unfinished = len(runs) - len(finished)
    notices = [f"Left out as not finished: {unfinished} of the {len(runs)} runs."] if unfinished else []
    tasks = unique(task for run in runs for task in run.tasks)
    subtitle = f"{_systems(runs)} on {f'{len(tasks)} tasks' if long else ', '.join(tasks)}"
    return Page(f"{len(runs)} runs compared", subtitle, notices, headline, sections)


def _systems(runs: Sequence[Run]) -> str:
    return " and ".join(unique(_SYSTEMS.get(run.config["system"], run.config["system"]) for run in runs))


def _data(runs: Sequence[Run]) -> Table:
    tasks = [task for run in runs for task in run.data]
    rows = unique(
        (
            task["name"],
            task["metric"] or None,
            *(task["sizes"][split] for split in ("train", "valid", "test")),
            "yes" if task["complete"] else "no",
        )
        for task in tasks
    )
    header = ["task", "metric", "training rows", "validation rows", "test rows", "the paper's rows"]
    whole = all(task["complete"] for task in tasks)
    note = (
        ""
        if whole
        else "Scores on rows other than a paper's, such as a subset, do not compare with its scores."
    )
    return Table("data", "Data", header, rows, note, folded=len(rows) > SHORT_STREAM).without_empty_columns()


def _settings(fields: Mapping[str, Any], title: str) -> Table:
    rows = [[field, as_text(value)] for field, value in fields.items()]
    return Table("settings", title, ["field", "value"], rows, folded=True)
