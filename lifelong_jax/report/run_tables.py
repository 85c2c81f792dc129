"""The tables of one run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from lifelong_jax import judgement
from lifelong_jax.judgement import Tally
from lifelong_jax.report.papers import published
from lifelong_jax.report.runs import Run, usable_share
from lifelong_jax.report.settings import Setting, unique
from lifelong_jax.report.tables import Cell, Table
from lifelong_jax.storage.run_folder import read_rows
from lifelong_jax.task import is_built_in

INTERVAL = "95% interval (±)"
OVER_ROWS = "average over rows"
_SUMMARIES = ("forgetting", "backward_transfer", "forward_transfer")
_SAMPLES_PER_STAGE = 12


def summary(run: Run) -> Table:
    setting = Setting({}, [run])
    sources = unique(source for metric in run.metrics for source in published(setting, metric))
    rows: list[list[Cell]] = []
    for metric in run.metrics:
        theirs = next(iter(published(setting, metric).values()), None)
        others = [run.summary(metric, name) for name in _SUMMARIES]
        over_rows = run.summary(metric, "average_over_rows")
        pooled = [over_rows, None if over_rows is None else run.interval(metric, over_rows=True)]
        rows.append(
            [metric, run.summary(metric), run.interval(metric), run.rows(metric), *pooled, theirs, *others]
        )
    header = ["metric", "average", INTERVAL, "rows", OVER_ROWS, f"its {INTERVAL}", "paper"]
    header += [name.replace("_", " ") for name in _SUMMARIES]
    notes = [f"The average is over each task's {split_name(run)} score after the last stage."]
    if not run.finished:
        done = len(run.results["stages"])
        notes = [f"Unfinished, after {done} of {len(run.stages)} stages: the average counts unlearned tasks."]
    if run.unscored:
        notes.append(f"It leaves out {', '.join(run.unscored)}, which had no unlearned rows to score then.")
    if sources:
        notes.append(f"Paper: {', '.join(sources)}.")
    return Table("summary", "Summary", header, rows, " ".join(notes)).without_empty_columns()


def task_scores(run: Run) -> Table:
    rows: list[list[Cell]] = [
        [task, metric, found.score, *(found.interval or (None, None)), found.rows]
        for metric in run.metrics
        for task, found in run.final(metric).items()
    ]
    header = ["task", "metric", "score", "95% from", "to", "rows"]
    table = Table("task_scores", "Each task after the last stage", header, rows, folded=len(rows) > 30)
    return table.without_empty_columns()


def label_tables(tallies: Mapping[str, Tally]) -> Iterator[Table]:
    """Each label's precision and recall over the scored tasks together, and the commonest confusions."""
    found = list(tallies.values())
    for kind in judgement.kinds(found):
        rows = [[label, *one] for label, one in judgement.label_scores(found, kind).items()]
        header = [kind.removesuffix("s"), "precision", "recall", "support"]
        yield Table(kind, f"{kind.capitalize()}, lowest recall first", header, rows, folded=len(rows) > 30)
    mistakes = [
        [
            one["kind"].removesuffix("s"),
            one["expected"] or "(none)",
            one["predicted"] or "(none)",
            one["count"],
        ]
        for one in judgement.confusions(found)
    ]
    yield Table("confusions", "Commonest confusions", ["kind", "expected", "predicted", "count"], mistakes)


def made_worse(results: Mapping[str, Any]) -> Table:
    rows = judgement.worsened(results.get("tallies_before", {}), results.get("tallies", {}))
    header = ["label", "recall before", "recall after", "support"]
    return Table("made_worse", "Made worse by the last task", header, rows, folded=len(rows) > 30)


def split_name(run: Run) -> str:
    return "test" if run.config["score_split"] == "test" else "validation"


def matrices(run: Run) -> Iterator[Table]:
    for metric in sorted(run.results["scores"], key=lambda metric: metric not in run.metrics):
        pairs = zip(run.results["stages"], run.results["scores"][metric], strict=True)
        rows = [[stage, *row] for stage, row in pairs]
        yield Table(
            f"matrix_{metric}", f"{metric} after each stage", ["after", *run.tasks], rows, folded=True
        )


def replay_yield(run: Run) -> Table:
    rows = [
        [
            *(row["stage"], _task(row), row["asked"], row["drawn"], row["kept"], usable_share([row])),
            ", ".join(f"{reason}: {count:,}" for reason, count in Counter(row["rejected"]).most_common()),
        ]
        for row in run.replay_counts
    ]
    header = ["stage", "for task", "asked", "drawn", "kept", "yield (%)", "not kept"]
    note = "Yield is the share of drawn samples that were usable: those kept, and any surplus."
    return Table("replay_yield", "Yield", header, rows, note, folded=len(rows) > 20)


def replay_samples(run: Run) -> Table:
    rows: list[list[Cell]] = []
    for file in run.replay_files() if all(map(is_built_in, run.data)) else ():
        samples = [row for row in read_rows(file, {"task": str | None}) if row.keys() >= {"prompt", "answer"}]
        count = min(_SAMPLES_PER_STAGE, len(samples))
        chosen = (samples[number * len(samples) // count] for number in range(count))
        rows += ([file.stem, _task(row), row["prompt"], row["answer"]] for row in chosen)
    note = f"Up to {_SAMPLES_PER_STAGE} a stage, evenly spaced through the files in replay/."
    header = ["stage", "for task", "prompt", "answer"]
    return Table("replay_samples", "Samples", header, rows, note, folded=len(rows) > 50)


def _task(row: dict[str, str | None]) -> str:
    return row["task"] or "(any)"
