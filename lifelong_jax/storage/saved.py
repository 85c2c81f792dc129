"""A run's model and history after its last finished stage."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lifelong_jax import scores
from lifelong_jax.backbones.huggingface import BASES
from lifelong_jax.config import CHANGEABLE_FIELDS, override
from lifelong_jax.errors import UserError
from lifelong_jax.estimates import AGREEMENT
from lifelong_jax.freezing import Frozen
from lifelong_jax.learner import System
from lifelong_jax.state import Part, State
from lifelong_jax.storage import checkpoints, codec, metrics_log, migrations, parts
from lifelong_jax.storage.run_folder import FORMAT_VERSION, RunFolder
from lifelong_jax.task import Reading, Task

type FindSystem = Callable[[str], System]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Saved:
    """The checkpoint is the truth; `config.json` and `results.json` are written from it."""

    state: State
    config: dict[str, Any]
    data: list[dict[str, Any]]  # `Task.describe()` of every task, those still to come included.
    stages: list[dict[str, Any]] = field(default_factory=list)  # Each finished stage's scores and times.
    history: list[dict[str, Any]] = field(default_factory=list)  # What happened to which task, and when.
    next_id: int = 1  # No task of the run has had this id, or a higher one.

    @property
    def learned(self) -> list[str]:
        return [name for stage in self.stages for name in stage["tasks"]]

    @property
    def results(self) -> dict[str, Any]:
        last = self.stages[-1] if self.stages else {}
        more = {"events": len(self.history), "stage_numbers": self.stage_numbers}
        more |= {kind: last[kind] for kind in ("tallies", "tallies_before") if last.get(kind)}
        return scores.results(self.data, self.stages, self.config["score_split"]) | more

    @property
    def stage_numbers(self) -> list[int]:
        """What the logs call each stage. They have gaps where a task was removed."""
        return [stage.get("number", index) for index, stage in enumerate(self.stages)]

    @property
    def is_final(self) -> bool:
        """Whether its last step leaves no earlier model to go back to."""
        return bool(self.history) and self.history[-1]["event"] in ("forgotten", "undone")

    def without_tasks(self, names: Collection[str]) -> Saved:
        """The run's records without these tasks' stages and scores. The state is as it was."""
        stages = [
            stage | {"number": number} | _without(stage, names)
            for stage, number in zip(self.stages, self.stage_numbers, strict=True)
            if stage["name"] not in names
        ]
        kept = [n for n, task in enumerate(self.data) if task["name"] not in names]
        config = self.config | {"tasks": [self.config["tasks"][n] for n in kept]}
        return replace(self, config=config, data=[self.data[n] for n in kept], stages=stages)

    def save(self, folder: RunFolder) -> None:
        """Writes the parts that are new, then a checkpoint of all else. Every host must call this."""
        frozen, names = Frozen.of(self.state), []

        def store(part: Part[Any]) -> str:
            names.append(parts.store(folder, part))
            return names[-1]

        records, record_arrays = codec.encode([*self.state.with_records(frozen).records.values()], store)
        arrays = {
            "named": self.state.arrays | {"params": frozen.trained(self.state.params)},
            "records": record_arrays,
        }
        model = {
            "format_version": FORMAT_VERSION,
            "facts": self.state.facts,
            "records": records,
            "parts": names,
        }
        run = {name: getattr(self, name) for name in _RUN_FIELDS}
        checkpoints.save(folder.finished, checkpoints.Snapshot(arrays, model | run))
        self.settle(folder, names)

    def settle(self, folder: RunFolder, in_use: Collection[str] = ()) -> None:
        """Brings the folder's other files into line with its newest checkpoint. It can be done again."""
        self.publish(folder)
        if self.is_final and folder.writes:
            checkpoints.keep_newest(folder.finished)
            folder.discard_unfinished()
            folder.discard_replays(len(self.stages))
            metrics_log.keep_only(folder, self.stage_numbers, self.learned)
        kept = checkpoints.records(folder.finished)
        parts.keep_only(folder, {*in_use, *(name for record in kept for name in record.get("parts", ()))})

    def publish(self, folder: RunFolder) -> None:
        """Writes `config.json` and, once there are scores, `results.json`."""
        base, encoder = (found and asdict(found) for found in map(self.state.get, BASES))
        folder.write_config(
            self.config, self.data, history=self.history, next_id=self.next_id, base=base, encoder=encoder
        )
        if self.stages:
            folder.write("results.json", self.results)

    @classmethod
    def of(cls, folder: RunFolder, find_system: FindSystem, snapshot: checkpoints.Snapshot) -> Saved:
        """From one of the folder's checkpoints, of any format. Raises Unreadable for a damaged part."""
        arrays, record = snapshot
        system = find_system(record["config"]["system"])  # Importing it makes its records known.
        if record.get("format_version", 1) > FORMAT_VERSION:
            raise UserError(
                f"{folder.path} has a newer format than this release reads. Upgrade lifelong-jax."
            )
        if "format_version" in record:
            records = codec.decode(record["records"], arrays.get("records", {}), partial(parts.load, folder))
            state = State(arrays.get("named", {}), record["facts"]).with_records(*records)
            state = state.with_arrays(params=state[Frozen].whole(state.arrays.get("params", {})))
        else:
            state, config = system.from_version_1(arrays, record["facts"], record["config"])
            record = migrations.run_record(record | {"config": config})
        return cls(state, **{name: record[name] for name in _RUN_FIELDS})

    @classmethod
    def read(cls, folder: RunFolder, find_system: FindSystem) -> Saved:
        """The newest model. An earlier one lacks a task, so it never stands in for it."""

        def read(number: int) -> Saved:
            return cls.of(folder, find_system, checkpoints.read(folder.finished / str(number)))

        folder.check_is_run()
        # Read first: a stage that ends meanwhile writes its checkpoint before its results.
        results = folder.read_if_whole("results.json") or {}
        reported = results.get("stages", [])
        numbers = checkpoints.numbers(folder.finished)
        try:
            saved = read(numbers[0]) if numbers else None
        except checkpoints.Unreadable as error:
            path = folder.finished / str(numbers[0])
            problem = f"The newest checkpoint, {path}, is damaged or cannot be read ({error})."
            raise _lost(folder, problem, map(read, numbers[1:]), [path]) from None
        if results.get("events", len(reported)) > (len(saved.history) if saved else 0):
            problem = f"The checkpoint of {reported[-1]} is missing from {folder.finished}."
            raise _lost(folder, problem, map(read, numbers), [])
        if saved is None:
            raise UserError(f"{folder.path} has no model yet: its first task is not finished.")
        return saved

    def with_bases_at(self, settings: Mapping[str, Any] | ConfigDict) -> Saved:
        """Points to each pretrained model where `settings` has it. Raises UserError for other weights."""
        state, config = self.state, self.config
        for base in filter(None, map(state.get, BASES)):
            if (name := settings.get(base.field)) not in (None, config.get(base.field)):
                state, config = state.with_records(base.moved_to(str(name))), config | {base.field: str(name)}
        return replace(self, state=state, config=config)


_RUN_FIELDS = ("config", "data", "stages", "history", "next_id")


def _without(record: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """The fields of a stage's outcome that are by task, without these tasks."""
    by_task = ("scores", "standard_errors", "rows", "untrained", "before", "tallies", "tallies_before")
    return {
        kind: _without(found, names)
        if kind == AGREEMENT
        else {k: v for k, v in found.items() if k not in names}
        for kind, found in record.items()
        if kind in (*by_task, AGREEMENT)
    }


def _lost(folder: RunFolder, problem: str, earlier: Iterator[Saved], unreadable: Sequence[Path]) -> UserError:
    """Says what can be done when the newest model is gone, given the `earlier` ones, newest first."""
    advice = "Restore it from a backup, or run `train` with all of the run's tasks, which learns it again."
    with suppress(checkpoints.Unreadable, StopIteration):
        files = " and ".join(map(str, [*unreadable, folder.path / "results.json"]))
        kept = next(earlier).learned[-1]
        advice += f" To give up what came after {kept}, and `learn` from there, delete {files}."
    return UserError(f"{problem} {advice}")


def reopen_config(
    system: System, settings: Mapping[str, Any], overrides: Mapping[str, Any], allowed: Collection[str] = ()
) -> ConfigDict:
    """A saved run's `settings` with `overrides`, which may be of CHANGEABLE_FIELDS and those `allowed`.

    The run's devices are not carried over, since it may have moved to another machine.
    """
    kept = {
        k: v
        for k, v in {**system.earlier_settings, **settings}.items()
        if k not in ("devices", "shard_weights")
    }
    defaults = system.defaults()
    defaults.update({name: value for name, value in kept.items() if name not in defaults})
    config = override(override(defaults, kept), overrides)
    free = (*allowed, *CHANGEABLE_FIELDS)
    fixed = [
        name
        for name in overrides
        if name not in free
        and not (name in (base.field for base in BASES) and config[name] == kept.get(name))
    ]
    if fixed:
        names = ", ".join(name for name in free if name in config)
        raise UserError(f"{fixed[0]} was fixed when the run was trained. Here you can set: {names}.")
    return config


def earlier_tasks(
    system: System, config: ConfigDict, data: Sequence[Mapping[str, Any]]
) -> Iterator[Task[Any]]:
    """The tasks described in `data` whose scored rows can still be found, unchanged, and were not learned."""
    split = config.score_split
    for described in data:
        if described.get("scored_once") or not described["sizes"][split]:
            continue
        try:
            task = system.load_task(described["source"], config, (split,), Reading.of(described))
        except UserError as error:
            logger.warning("%s is not scored: %s", described["name"], error)
            continue
        if task.fingerprint(split) == described["fingerprints"][split]:
            yield replace(task, id=described["id"], name=described["name"], metric=described["metric"])
        else:
            logger.warning("%s is not scored: its %s rows have changed.", described["name"], split)
