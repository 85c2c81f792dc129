"""A run's model and history after its last finished stage."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ml_collections import ConfigDict

from lifelong_jax import checkpoints, scores
from lifelong_jax.config import EXECUTION_FIELDS, override
from lifelong_jax.errors import UserError
from lifelong_jax.learner import State, System
from lifelong_jax.run_folder import RunFolder
from lifelong_jax.task import Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Saved:
    """The checkpoint is the truth; `config.json` and `results.json` are written from it."""

    state: State
    config: dict[str, Any]
    data: list[dict[str, Any]]  # `Task.describe()` of every task, those still to come included.
    stages: list[dict[str, Any]]

    @property
    def learned(self) -> list[str]:
        return [name for stage in self.stages for name in stage["tasks"]]

    @property
    def results(self) -> dict[str, Any]:
        return scores.results(self.data, self.stages)

    def save(self, folder: RunFolder) -> None:
        record = {"facts": self.state.facts, "config": self.config, "data": self.data, "stages": self.stages}
        checkpoints.save(folder.finished, checkpoints.Snapshot(self.state.arrays, record))
        self.publish(folder)

    def publish(self, folder: RunFolder) -> None:
        folder.write_config(self.config, self.data)
        folder.write("results.json", self.results)

    @classmethod
    def read(cls, folder: RunFolder) -> Saved:
        folder.read("config.json")
        snapshot = checkpoints.newest(folder.finished)
        if snapshot is None and checkpoints.numbers(folder.finished):
            raise UserError(f"Every checkpoint in {folder.finished} is damaged.")
        if snapshot is None:
            raise UserError(f"{folder.path} has no model yet: its first task is not finished.")
        record = snapshot.record
        return cls(
            State(snapshot.arrays, record["facts"]), record["config"], record["data"], record["stages"]
        )


def reopen_config(
    system: System, settings: Mapping[str, Any], overrides: Mapping[str, Any], allowed: Collection[str] = ()
) -> ConfigDict:
    """A saved run's settings. How it was executed is not carried over, since it may have moved."""
    kept = {k: v for k, v in settings.items() if k not in ("devices", "shard_weights")}
    defaults = system.defaults()
    defaults.update({field: value for field, value in kept.items() if field not in defaults})
    config = override(override(defaults, kept), overrides)
    fixed = [field for field in overrides if field not in (*EXECUTION_FIELDS, *allowed)]
    if fixed:
        free = ", ".join((*allowed, *EXECUTION_FIELDS))
        raise UserError(f"{fixed[0]} was fixed when the run was trained. Here you can set: {free}.")
    return config


def earlier_tasks(
    system: System, config: ConfigDict, data: Sequence[Mapping[str, Any]]
) -> Iterator[Task[Any]]:
    """Those whose scored rows can still be found, unchanged."""
    split = config.score_split
    for described in data:
        try:
            task = system.load_task(described["source"], config, (split,))
        except UserError as error:
            logger.warning("%s is not scored: %s", described["name"], error)
            continue
        if task.fingerprint(split) == described["fingerprints"][split]:
            yield replace(task, name=described["name"], metric=described["metric"])
        else:
            logger.warning("%s is not scored: its %s rows have changed.", described["name"], split)
