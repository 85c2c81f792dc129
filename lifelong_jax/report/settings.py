"""Grouping finished runs by their settings, and naming each group by what sets it apart."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

from lifelong_jax.config import EXECUTION_FIELDS
from lifelong_jax.report.runs import Curve, Run
from lifelong_jax.report.tables import Spread, spread

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Setting:
    """Runs that differ in their seed alone."""

    fields: dict[str, Any]
    runs: list[Run]

    def summary(self, metric: str, name: str = "average") -> Spread | None:
        return spread(run.summary(metric, name) for run in self.runs)

    def score_curve(self, task: str, metric: str) -> Curve:
        """The mean wherever every seed was scored; seeds that stop early share only the stages' ends."""
        first, *others = curves = [run.score_curve(task, metric) for run in self.runs]
        return {x: fmean(curve[x] for curve in curves) for x in first if all(x in curve for curve in others)}


class Comparison:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.settings = _in_order([one for same in grouped(runs, _fields).values() for one in _split(same)])
        self.metrics = unique(metric for run in runs for metric in run.metrics)
        self.tasks = unique(task for run in runs for task in run.tasks)
        self._usual = {
            field: Counter(self._values(field, self.settings)).most_common(1)[0][0]
            for field in unique(field for setting in self.settings for field in setting.fields)
        }

    @property
    def usual(self) -> dict[str, Any]:
        """The value of each field in the settings whose label does not name it."""
        unnamed = ("method", *_DERIVED)
        return {
            field: value
            for field, value in self._usual.items()
            if field not in unnamed
            and any(field in s.fields and not self._names(s, field) for s in self.settings)
        }

    def values(self, field: str) -> list[Any]:
        return unique(self._values(field, self.settings))

    @property
    def reorders(self) -> bool:
        """Whether the runs are several orders of the same tasks."""
        orders = self.values("tasks")
        return len(orders) > 1 and len({frozenset(order) for order in orders}) == 1

    @property
    def axis(self) -> str | None:
        """The field whose values are the columns of the papers' tables."""
        return next((field for field in ("tasks", "exemplars") if len(self.values(field)) > 1), None)

    def label(self, setting: Setting, *without: str | None) -> str:
        named = [f for f in setting.fields if f not in ("method", *without) and self._names(setting, f)]
        return ", ".join([setting.fields["method"], *(f"{f}={as_text(setting.fields[f])}" for f in named)])

    def series(self, *without: str | None) -> dict[str, list[Setting]]:
        """By label, the settings that differ in these fields alone."""
        return grouped(self.settings, lambda setting: self.label(setting, *without))

    def _names(self, setting: Setting, field: str) -> bool:
        """A baseline ignores most fields, so its label leaves out one that only other methods vary."""
        if field in _DERIVED or (field == "tasks" and not self.reorders and len(self.values(field)) > 1):
            return True
        alike = [other for other in self.settings if other.fields["method"] == setting.fields["method"]]
        return len(set(self._values(field, alike))) > 1 or setting.fields[field] != self._usual[field]

    @staticmethod
    def _values(field: str, settings: Iterable[Setting]) -> list[Any]:
        return [setting.fields[field] for setting in settings if field in setting.fields]


# Not config fields, but runs that differ in them are not seeds of one setting.
_DERIVED = ("learned_with", "unscored", "rows", "folder")


def _fields(run: Run) -> tuple[tuple[str, Any], ...]:
    fields = {k: v for k, v in run.config.items() if k not in ("seed", *EXECUTION_FIELDS)}
    fields["tasks"] = run.tasks
    own = [f"{task['name']}:{k}={v}" for task in run.data for k, v in task.get("overrides", {}).items()]
    fields |= {field: value for field, value in (("learned_with", own), ("unscored", run.unscored)) if value}
    return tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in sorted(fields.items()))


def _split(runs: list[Run]) -> list[Setting]:
    """Runs with equal configs stay apart if their data differ in size, or if a seed occurs twice."""
    fields = dict(_fields(runs[0]))
    by_rows = grouped(runs, lambda run: tuple("/".join(map(str, t["sizes"].values())) for t in run.data))
    settings = []
    for rows, same in by_rows.items():
        own = fields | ({"rows": rows} if len(by_rows) > 1 else {})
        if len({run.config["seed"] for run in same}) == len(same):
            settings.append(Setting(own, same))
        else:
            names = folder_names(same)
            settings += (Setting(own | {"folder": n}, [run]) for n, run in zip(names, same, strict=True))
    return settings


def _in_order(settings: list[Setting]) -> list[Setting]:
    """Methods as they first occur; within one, numbers rise."""
    methods = unique(setting.fields["method"] for setting in settings)

    def key(setting: Setting) -> tuple[int, list[tuple[str, float]]]:
        numbers = [
            (field, value) for field, value in setting.fields.items() if isinstance(value, int | float)
        ]
        return methods.index(setting.fields["method"]), numbers

    return sorted(settings, key=key)


def folder_names(runs: Sequence[Run]) -> list[str]:
    """Each path from where the paths part."""
    common = os.path.commonpath([run.path.parent for run in runs])
    return [run.path.relative_to(common).as_posix() for run in runs]


def as_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return " → ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def unique(items: Iterable[Key]) -> list[Key]:
    return list(dict.fromkeys(items))
