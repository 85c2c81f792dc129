"""`evaluate` and `info` as text for a person to read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from lifelong_jax import judgement
from lifelong_jax.estimates import Evaluation
from lifelong_jax.report import run_tables
from lifelong_jax.report.tables import Table
from lifelong_jax.stream import history


def _grid(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Nothing if there are no rows. A name such as 007 stays as it is."""
    texts = [n for n in range(len(header)) if any(isinstance(row[n], str) for row in rows)]
    return tabulate(rows, header, floatfmt=".2f", missingval="-", disable_numparse=texts) if rows else ""


def titled(table: Table, most: int | None = None) -> str:
    return f"{table.title}\n{_grid(table.header, table.rows[:most])}" if table.rows else ""


def _blocks(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))


def evaluation(found: Mapping[str, Evaluation], rows: Mapping[str, int | None]) -> str:
    scores: list[list[Any]] = [
        [task, metric, one.score, one.interval_text, one.rows]
        for task, own in found.items()
        for metric, one in own.items()
        if "/" not in metric
    ]
    scores += [[task, "no rows", None, None, None] for task in rows if task not in found]
    tables = map(titled, run_tables.label_tables(judgement.tallies(found)))
    return _blocks([_grid(["task", "metric", "score", "95% interval", "rows"], scores), *tables])


def intents(found: Mapping[str, Any]) -> str:
    renamed = [[old, new] for old, new in found["renamed"].items()]
    return _blocks(
        [
            _grid(["intent", "rows"], [*found.get("intents", {}).items()]),
            _grid(["former name", "now"], renamed),
            f"Dropped: {', '.join(found['dropped'])}" if found["dropped"] else "",
        ]
    )


def info(found: Mapping[str, Any]) -> str:
    head = [f"{found['system']}, method {found['method']}, {found['bytes'] / 1e6:.1f} MB"]
    head += (f"{field}: {base['name']}" for field, base in found["pretrained"].items())
    tasks = [
        [
            task["id"],
            task["name"] + ("" if task["learned"] else " (not yet learned)"),
            *task["rows"].values(),
            task["bytes"] / 1e6,
        ]
        for task in found.get("tasks", ())
    ]
    events = [[entry["time"], history.described(entry)] for entry in found.get("history", ())]
    undo = "Nothing is kept for undo."
    if kept := found.get("undo"):
        undo = (
            f"undo would take back: {history.described(kept['step'])}. For that, {kept['bytes'] / 1e6:.1f} "
            f"MB are kept of the model that had {', '.join(kept['tasks'])}."
        )
    return _blocks(
        [
            "\n".join(head),
            _grid(["id", "task", "train", "valid", "test", "own MB"], tasks),
            intents(found),
            *(
                f"{kind.capitalize()}: {', '.join(found[kind])}"
                for kind in ("slots", "labels")
                if found.get(kind)
            ),
            _grid(["when", "what"], events),
            undo,
            "\n".join(["Stored of your text:", *(f"- {line}" for line in found["stored_text"])]),
        ]
    )
