"""Grouping finished runs by their settings, and naming each group by what sets it apart."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from lifelong_jax.config import EXECUTION_FIELDS
from lifelong_jax.report.runs import Curve, Run
from lifelong_jax.report.tables import Spread, spread

# Not config fields, but runs that differ in them are not seeds of one setting.
_DERIVED = ("learned_with", "unscored", "sources", "subset", "folder")


@dataclass(frozen=True, eq=False)
class Setting:
    """Runs that differ in their seed alone."""

    fields: dict[str, Any]
    runs: list[Run]

    def ignores(self, field: str) -> bool:
        """Whether the method has no use for `gamma` or `exemplars`."""
        if field == "gamma":
            return self.fields["method"] not in ("lamal", "real_replay")
        return field == "exemplars" and self.runs[0].joint

    def summary(self, metric: str, name: str = "average") -> Spread | None:
        return spread(run.summary(metric, name) for run in self.runs)

    def score_curve(self, task: str, metric: str) -> Curve:
        """The mean wherever every seed was scored; seeds that stop early share only the stages' ends."""
        first, *others = curves = [run.score_curve(task, metric) for run in self.runs]
        return {x: fmean(curve[x] for curve in curves) for x in first if all(x in curve for curve in others)}


class Comparison:
    def __init__(self, runs: Sequence[Run]) -> None:
        tasks = [task for run in runs for task in run.data]
        sources = grouped(unique((task["name"], task["source"]) for task in tasks), lambda pair: pair[0])
        ambiguous = {name for name, found in sources.items() if len(found) > 1}
        whole = {task["name"] for task in tasks if task["complete"]}
        alike = grouped(runs, lambda run: _fields(run, ambiguous, whole))
        self.settings = _in_order([one for key, same in alike.items() for one in _seeds(dict(key), same)])
        self.metrics = unique(metric for run in runs for metric in run.metrics)
        self.tasks = unique(task for run in runs for task in run.tasks)
        self._usual = {}
        for field in unique(field for setting in self.settings for field in setting.fields):
            users = (s for s in self.settings if field in s.fields and not s.ignores(field))
            if uses := unique((s.fields["method"], s.fields[field]) for s in users):
                self._usual[field] = Counter(value for _, value in uses).most_common(1)[0][0]

    @property
    def usual(self) -> dict[str, Any]:
        """The value of each field in the settings whose label does not name it."""
        unnamed = ("method", *_DERIVED)
        return {
            field: value
            for field, value in self._usual.items()
            if field not in unnamed
            and any(
                field in s.fields and not (s.ignores(field) or self._names(s, field)) for s in self.settings
            )
        }

    def values(self, field: str) -> list[Any]:
        """Of the settings that use the field; numbers rise."""
        found = unique(s.fields[field] for s in self.settings if field in s.fields and not s.ignores(field))
        return sorted(found) if field in ("gamma", "exemplars") else found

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
        if field in _DERIVED:
            return True
        own = {s.fields.get(field) for s in self.settings if s.fields["method"] == setting.fields["method"]}
        if setting.ignores(field):
            return len(own) > 1
        if field in ("tasks", "exemplars", "gamma") and len(self.values(field)) > 1:
            return True
        return own != {self._usual[field]}


def _fields(run: Run, ambiguous: Collection[str], whole: Collection[str]) -> tuple[tuple[str, Any], ...]:
    """Among the runs compared, an `ambiguous` task has several sources, and a `whole` one is complete."""
    fields = {k: v for k, v in run.config.items() if k not in ("seed", *EXECUTION_FIELDS)}
    derived = {
        "learned_with": [f"{t['name']}:{k}={v}" for t in run.data for k, v in t.get("overrides", {}).items()],
        "unscored": run.unscored,
        "sources": sorted(task["source"] for task in run.data if task["name"] in ambiguous),
        "subset": sorted(task["name"] for task in run.data if task["name"] in whole and not task["complete"]),
    }
    fields |= {"tasks": tuple(run.tasks)} | {k: "+".join(names) for k, names in derived.items() if names}
    return tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in sorted(fields.items()))


def _seeds(fields: dict[str, Any], runs: list[Run]) -> list[Setting]:
    """If a seed occurs twice, the runs are copies or differ in something unrecorded, so they stay apart."""
    if len({run.config["seed"] for run in runs}) == len(runs):
        return [Setting(fields, runs)]
    return [Setting(fields | {"folder": n}, [run]) for n, run in zip(folder_names(runs), runs, strict=True)]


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


def grouped[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def unique[Key: Hashable](items: Iterable[Key]) -> list[Key]:
    return list(dict.fromkeys(items))
