"""The stream loop. `train` starts it from nothing or from a checkpoint; `learn` gives it one more task."""

import itertools
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from lifelong_jax import checkpoints
from lifelong_jax.config import check_choice, check_shared
from lifelong_jax.devices import Devices, is_primary
from lifelong_jax.errors import UserError
from lifelong_jax.interrupts import Alarm
from lifelong_jax.learner import Learner, Method, System
from lifelong_jax.run_folder import RunFolder
from lifelong_jax.saved import Saved, earlier_tasks, reopen_config
from lifelong_jax.stage import StageRunner, discard_unfinished
from lifelong_jax.task import SPLITS, Task

# What `learn` may set for its one task.
TASK_FIELDS = ("epochs", "batch_size", "learning_rate", "max_train_examples")

logger = logging.getLogger(__name__)


def train(system: System, config: ConfigDict, workdir: Path) -> Saved:
    """Trains `config.tasks` in order, or goes on where the same call stopped."""
    method = checked_method(system, config)
    devices = Devices.first(config.devices)
    tasks = load_tasks(system, config)
    settings, data = config.to_dict(), [task.describe() for task in tasks]

    folder = RunFolder(workdir, writes=is_primary())
    with folder.locked():
        if (workdir / "config.json").exists():
            folder.check_same_run(settings, data)
        learner = system.learner(config, devices)
        if checkpoints.numbers(folder.finished):
            saved = replace(Saved.read(folder), config=settings, data=data)
            saved.publish(folder)
            logger.info("Resuming after %s.", saved.stages[-1]["name"])
        else:
            saved = Saved(learner.initial(), settings, data, [])
            folder.write_config(settings, data)
        with _runner(learner, method, folder, tasks) as runner:
            for stage_tasks in ([tasks] if method.joint else [[task] for task in tasks])[len(saved.stages) :]:
                saved = runner.run(saved, stage_tasks)
        return saved


def learn(system: System, workdir: Path, source: str, overrides: Mapping[str, Any]) -> Saved:
    """Adds a task to a finished run. Until it succeeds, the folder's model is the earlier one."""
    folder = RunFolder(workdir, writes=is_primary())
    config = reopen_config(system, folder.read("config.json")["config"], overrides, TASK_FIELDS)
    method = checked_method(system, config)
    if method.joint:
        raise UserError(f"{config.method} trains on all tasks at once, so it cannot learn one more.")
    devices = Devices.first(config.devices)
    task = system.load_task(source, config, SPLITS)

    with folder.locked():
        saved = Saved.read(folder)
        if len(saved.learned) < len(saved.data):
            raise UserError(f"{workdir} is not finished. Run its train command again, then learn.")
        if task.describe()["fingerprints"] == saved.data[-1]["fingerprints"]:
            logger.info("The last task learned, %s, has these very rows; nothing to do.", saved.learned[-1])
            saved.publish(folder)
            discard_unfinished(folder)
            return saved
        scored = [*earlier_tasks(system, config, saved.data), _named_apart(task, saved.learned)]
        own = {field: config[field] for field in overrides if field in TASK_FIELDS}
        saved = replace(
            saved,
            config=saved.config | {"tasks": [*saved.config["tasks"], source]},
            data=[*saved.data, scored[-1].describe() | ({"overrides": own} if own else {})],
        )
        with _runner(system.learner(config, devices), method, folder, scored) as runner:
            return runner.run(saved, scored[-1:])


@contextmanager
def _runner(
    learner: Learner, method: Method, folder: RunFolder, scored: Sequence[Task[Any]]
) -> Iterator[StageRunner]:
    logger.info("Running on %s, in %s.", learner.devices, learner.precision)
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("the run folder is ready")
    with Alarm(learner.config.checkpoint_minutes).listening() as alarm:
        yield StageRunner(learner, method, folder, scored, alarm)
    discard_unfinished(folder)


def checked_method(system: System, config: ConfigDict) -> Method:
    check_shared(config)
    check_choice(config, "method", system.methods)
    system.check(config)
    return system.methods[config.method]


def load_tasks(system: System, config: ConfigDict) -> list[Task[Any]]:
    tasks: list[Task[Any]] = []
    for source in config.tasks:
        tasks.append(_named_apart(system.load_task(source, config, SPLITS), [task.name for task in tasks]))
    return tasks


def _named_apart(task: Task[Any], taken: Collection[str]) -> Task[Any]:
    """Two folders may have one name; the second task becomes `name-2`."""
    names = itertools.chain([task.name], (f"{task.name}-{number}" for number in itertools.count(2)))
    return replace(task, name=next(name for name in names if name not in taken))
