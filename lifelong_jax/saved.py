"""A run's model and history after its last finished stage."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lifelong_jax import checkpoints, scores
from lifelong_jax.config import CHANGEABLE_FIELDS, override
from lifelong_jax.errors import UserError
from lifelong_jax.learner import State, System
from lifelong_jax.run_folder import RunFolder
from lifelong_jax.task import Reading, Task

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
        return scores.results(self.data, self.stages, self.config["score_split"])

    def save(self, folder: RunFolder) -> None:
        record = {"facts": self.state.facts, "config": self.config, "data": self.data, "stages": self.stages}
        checkpoints.save(folder.finished, checkpoints.Snapshot(self.state.arrays, record))
        self.publish(folder)

    def publish(self, folder: RunFolder) -> None:
        folder.write_config(self.config, self.data)
        folder.write("results.json", self.results)

    @classmethod
    def of(cls, snapshot: checkpoints.Snapshot) -> Saved:
        record = snapshot.record
        return cls(
            State(snapshot.arrays, record["facts"]), record["config"], record["data"], record["stages"]
        )

    @classmethod
    def read(cls, folder: RunFolder) -> Saved:
        """The newest model. An earlier one lacks a task, so it never stands in for it."""
        folder.check_is_run()
        # Read first: a stage that ends meanwhile writes its checkpoint before its results.
        reported = (folder.read_if_whole("results.json") or {}).get("stages", [])
        numbers, saved = checkpoints.numbers(folder.finished), None
        if numbers:
            try:
                saved = cls.of(checkpoints.read(folder.finished / str(numbers[0])))
            except checkpoints.Unreadable as error:
                path = folder.finished / str(numbers[0])
                problem = f"The newest checkpoint, {path}, is damaged or cannot be read ({error})."
                raise _lost(folder, problem, numbers[1:], [path]) from None
        if len(reported) > (len(saved.stages) if saved else 0):
            problem = f"The checkpoint of {reported[-1]} is missing from {folder.finished}."
            raise _lost(folder, problem, numbers, [])
        if saved is None:
            raise UserError(f"{folder.path} has no model yet: its first task is not finished.")
        return saved


def _lost(folder: RunFolder, problem: str, earlier: Sequence[int], unreadable: Sequence[Path]) -> UserError:
    """Says what can be done when the newest model is gone, given the numbers of the `earlier` checkpoints."""
    advice = "Restore it from a backup, or run `train` with all of the run's tasks, which learns it again."
    with suppress(checkpoints.Unreadable, IndexError):
        kept = Saved.of(checkpoints.read(folder.finished / str(earlier[0]))).learned[-1]
        files = " and ".join(map(str, [*unreadable, folder.path / "results.json"]))
        advice += f" To give up what came after {kept}, and `learn` from there, delete {files}."
    return UserError(f"{problem} {advice}")


def reopen_config(
    system: System, settings: Mapping[str, Any], overrides: Mapping[str, Any], allowed: Collection[str] = ()
) -> ConfigDict:
    """A saved run's settings. How it was executed is not carried over, since it may have moved."""
    kept = {k: v for k, v in settings.items() if k not in ("devices", "shard_weights")}
    defaults = system.defaults()
    defaults.update(system.later_fields(settings))
    defaults.update({field: value for field, value in kept.items() if field not in defaults})
    config = override(override(defaults, kept), overrides)
    fixed = [field for field in overrides if field not in (*CHANGEABLE_FIELDS, *allowed)]
    if fixed:
        free = ", ".join(field for field in (*allowed, *CHANGEABLE_FIELDS) if field in config)
        raise UserError(f"{fixed[0]} was fixed when the run was trained. Here you can set: {free}.")
    return config


def earlier_tasks(
    system: System, config: ConfigDict, data: Sequence[Mapping[str, Any]]
) -> Iterator[Task[Any]]:
    """Those whose scored rows can still be found, unchanged."""
    split = config.score_split
    for described in data:
        try:
            task = system.load_task(described["source"], config, (split,), Reading.of(described))
        except UserError as error:
            logger.warning("%s is not scored: %s", described["name"], error)
            continue
        if task.fingerprint(split) == described["fingerprints"][split]:
            yield replace(task, name=described["name"], metric=described["metric"])
        else:
            logger.warning("%s is not scored: its %s rows have changed.", described["name"], split)
