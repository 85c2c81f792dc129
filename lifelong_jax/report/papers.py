"""The papers' own figures, for the runs whose data and settings are theirs."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from lifelong_jax.report.runs import Run
from lifelong_jax.report.settings import Setting


def published(setting: Setting, metric: str) -> dict[str, float]:
    """The papers' averages for this setting, by where they stand."""
    if not all(map(_on_published_data, setting.runs)):
        return {}
    run = setting.runs[0]
    # A joint run has no order of tasks, and keeps no exemplars.
    arranged = sorted if run.joint else list
    ours = run.config | {"tasks": arranged(run.tasks), "intents": "intent_accuracy" in run.metrics}

    def fits(wanted: Mapping[str, Any]) -> bool:
        return all(
            ours.get(field) in ([arranged(value)] if field == "tasks" else _choices(value))
            for field, value in wanted.items()
            if not (run.joint and field == "exemplars")
        )

    papers = _papers()
    return {
        table["source"]: value
        for table in papers["table"]
        if table["metric"] == metric
        for row in table["rows"]
        for column, value in zip(table["columns"], row["values"], strict=True)
        if fits(
            papers["setting"][table["setting"]] | column | {k: v for k, v in row.items() if k != "values"}
        )
    }


def _on_published_data(run: Run) -> bool:
    whole = all(task["complete"] and not task.get("overrides") for task in run.data)
    return whole and run.finished and not run.unscored and run.config["score_split"] == "test"


def _choices(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@cache
def _papers() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
