"""The stream loop. `train` starts it from nothing or from a checkpoint; `learn` gives it one more task."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from lifelong_jax.config import check_choice, check_shared, override
from lifelong_jax.devices import Devices, is_primary
from lifelong_jax.errors import UserError, memory_explained
from lifelong_jax.learner import Learner, Method, System
from lifelong_jax.names import Names
from lifelong_jax.storage import checkpoints
from lifelong_jax.storage.run_folder import RunFolder
from lifelong_jax.storage.saved import FindSystem, Saved, earlier_tasks, reopen_config
from lifelong_jax.stream import corrections, history
from lifelong_jax.stream.interrupts import SaveTrigger, deferring
from lifelong_jax.stream.stage import StageRunner
from lifelong_jax.task import SPLITS, Reading, Task

# What `learn` may set for its one task.
TASK_FIELDS = ("epochs", "batch_size", "learning_rate", "max_train_examples")

logger = logging.getLogger(__name__)


def train(find_system: FindSystem, config: ConfigDict, workdir: Path) -> Saved:
    """Trains `config.tasks` in order, or goes on where the same call stopped.

    Args:
        find_system: Gives the system of a name, such as `config.system`.
        config: The run's settings.
        workdir: The run's folder.
    """
    system = find_system(config.system)
    method = checked_method(system, config)
    devices = Devices.first(config.devices)
    folder = RunFolder(workdir, writes=is_primary())
    # A folder that is no run yet is made only once the tasks have been read.
    tasks = [] if workdir.exists() else load_tasks(system, config)

    with folder.locked():
        saved = checkpoints.newest_whole(folder.finished, partial(Saved.of, folder, find_system))
        if saved:
            with suppress(UserError):  # Another model makes it another run, which is refused below.
                saved = saved.with_bases_at(config)
        record = _record(folder, saved)
        if record:
            config = override(
                config, {k: v for k, v in system.earlier_settings.items() if k not in record["config"]}
            )
        if record or not tasks:
            tasks = load_tasks(system, config, record["data"] if record else ())
        settings, data = config.to_dict(), [task.describe() for task in tasks]
        if record:
            folder.check_same_run(record, settings, data)
            pairs = zip(record["data"], tasks, strict=True)
            data = [old | {"id": task.id, "source": task.source} for old, task in pairs]
        learner = system.learner(config, devices)
        stages = [tasks] if method.joint else [[task] for task in tasks]
        if saved:
            if len(saved.stages) == len(stages):
                Saved.read(folder, find_system)  # With nothing left to learn, only the newest will do.
            logger.info("Resuming after %s.", saved.stages[-1]["name"])
        saved = saved or Saved(learner.initial(), settings, data)
        saved = replace(saved, config=settings, data=data, next_id=max(saved.next_id, tasks[-1].id + 1))
        saved.publish(folder)
        with _runner(learner, method, folder, tasks) as runner:
            for stage_tasks in stages[len(saved.stages) :]:
                saved = runner.run(saved, stage_tasks)
        return saved


def _record(folder: RunFolder, saved: Saved | None) -> Mapping[str, Any] | None:
    """The `config` and `data` that the folder's run was started with, or None if it has nothing to lose."""
    written = folder.read_if_whole("config.json")
    # A kill may leave the file a step behind the checkpoint, and damage may leave it a task ahead.
    behind = saved and written and len(written.get("history", saved.history)) < len(saved.history)
    if saved and (written is None or behind or len(written["data"]) <= len(saved.data)):
        known = written["config"] if written else saved.config  # Not the fields that a migration has added.
        return {
            "config": {name: saved.config[name] for name in saved.config if name in known},
            "data": saved.data,
        }
    begun = folder.finished.parent.exists() or (folder.path / "results.json").exists()
    return written if begun else None


def learn(
    find_system: FindSystem,
    workdir: Path,
    source: str,
    overrides: Mapping[str, Any],
    replaced: str | None = None,
) -> Saved:
    """Adds a task to a run. Until it succeeds, the folder's model is the earlier one.

    Args:
        find_system: Gives the system of a name.
        workdir: The run's folder.
        source: The task's name or path.
        overrides: Values of TASK_FIELDS, which hold for this task alone, and of CHANGEABLE_FIELDS.
        replaced: The name of a learned task that it takes the place of.
    """
    folder = RunFolder(workdir, writes=is_primary())
    folder.check_is_run()
    with folder.locked():
        saved = Saved.read(folder, find_system).with_bases_at(overrides)
        system = find_system(saved.config["system"])
        config = reopen_config(system, saved.config, overrides, TASK_FIELDS)
        if config.method not in system.methods:
            raise UserError(
                f"Unknown method {config.method!r}: this run's config file added it. Import that file in "
                "Python, and call api.learn."
            )
        method = checked_method(system, config)
        if method.joint:
            raise UserError(f"{config.method} trains on all tasks at once, so it cannot learn one more.")
        devices = Devices.first(config.devices)
        task = system.load_task(source, config, SPLITS)
        _tell(task)

        learned, pending = saved.data[: len(saved.learned)], saved.data[len(saved.learned) :]
        is_done = replaced is None or saved.history[-1].get("old") == replaced
        if is_done and _has_rows(system, config, task, learned[-1]):
            logger.info("The last task learned, %s, has these very rows; nothing to do.", saved.learned[-1])
            saved.settle(folder)
            folder.discard_unfinished()
            return saved
        if saved.is_final:
            saved.settle(folder)
        compared, learner = saved, system.learner(config, devices)
        if replaced is not None:
            saved = corrections.without(corrections.finished(saved), replaced, learner, method)
            learned = saved.data
        if pending and _has_rows(system, config, task, pending[0]):
            described: dict[str, Any] = pending[0] | {"source": task.source}
            pending = pending[1:]
            task = system.load_task(source, config, SPLITS, Reading.of(described))
            task = replace(task, id=described["id"], name=described["name"])
        else:
            saved, pending = _without_pending(system, config, saved), []
            # The file may know of a later task, whose checkpoint the user has given up.
            task_id = max(saved.next_id, (folder.read_if_whole("config.json") or {}).get("next_id", 0))
            task = history.admitted(task, task_id, saved.learned)
            described = task.describe()
        own = {field: config[field] for field in overrides if field in TASK_FIELDS}
        sources = [*saved.config["tasks"][: len(learned)], source, *(later["source"] for later in pending)]
        saved = replace(
            saved,
            config=saved.config | {"tasks": sources},
            data=[*learned, described | ({"overrides": own} if own else {}), *pending],
            next_id=max(saved.next_id, task.id + 1),
        )
        if names := saved.state.get(Names):
            names, task = names.admitting(task, learner.labels(saved.state)["intents"])
            saved = replace(saved, state=saved.state.with_records(names))
        scored = [*earlier_tasks(system, config, learned), task]
        with _runner(learner, method, folder, scored) as runner:
            return runner.run(saved, [task], compared)


def _tell(task: Task[Any]) -> None:
    for account in task.read_as:
        logger.info("%s", account)


def _has_rows(system: System, config: ConfigDict, task: Task[Any], described: Mapping[str, Any]) -> bool:
    """Whether the task's files hold the rows that were recorded as `described`."""
    if task.fingerprint("test") != described["fingerprints"]["test"]:
        return False
    if Reading.of(described) != Reading.TRAINING:
        task = system.load_task(task.source, config, SPLITS, Reading.of(described))
    return task.describe()["fingerprints"] == described["fingerprints"]


def _without_pending(system: System, config: ConfigDict, saved: Saved) -> Saved:
    """Drops the scores of the tasks that a `train` has yet to learn, but only if it no longer could."""
    pending = saved.data[len(saved.learned) :]
    if not pending:
        return saved
    try:
        task = system.load_task(pending[0]["source"], config, SPLITS)
    except UserError:
        task = None
    if task and _has_rows(system, config, task, pending[0]):
        raise UserError(
            f"This run is not finished. Run its train command again, or first learn --task={task.source}."
        )
    names = ", ".join(later["name"] for later in pending)
    logger.warning(
        "The rows of %s are gone or changed, so the run goes on without: %s.", pending[0]["name"], names
    )
    return saved.without_tasks([later["name"] for later in pending])


@contextmanager
def _runner(
    learner: Learner, method: Method, folder: RunFolder, scored: Sequence[Task[Any]]
) -> Iterator[StageRunner]:
    logger.info("Running on %s, in %s.", learner.devices, learner.precision)
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("the run folder is ready")
    with memory_explained(learner.memory_advice), deferring():
        yield StageRunner(learner, method, folder, scored, SaveTrigger(learner.config.checkpoint_minutes))
    folder.discard_unfinished()


def checked_method(system: System, config: ConfigDict) -> Method:
    """The method that `config` names, once all of its settings have passed their checks."""
    check_shared(config)
    check_choice(config, "method", system.methods)
    system.check(config)
    return system.methods[config.method]


def load_tasks(
    system: System, config: ConfigDict, recorded: Sequence[Mapping[str, Any]] = ()
) -> list[Task[Any]]:
    """`config.tasks`. Those that a run has `recorded` get the ids and splits that they had."""
    tasks: list[Task[Any]] = []
    for source, described in zip(config.tasks, itertools.chain(recorded, itertools.repeat({})), strict=False):
        task = system.load_task(
            source, config, SPLITS, Reading.of(described) if described else Reading.TRAINING
        )
        _tell(task)
        task_id = described.get("id", tasks[-1].id + 1 if tasks else 1)
        tasks.append(history.admitted(task, task_id, {earlier.name for earlier in tasks}))
    return tasks
