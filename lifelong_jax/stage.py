"""One turn of the stream loop: prepare, train, consolidate, evaluate."""

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from lifelong_jax import checkpoints
from lifelong_jax.checkpoints import Snapshot
from lifelong_jax.interrupts import Alarm
from lifelong_jax.learner import Evaluation, Learner, Method, Stage, State
from lifelong_jax.metrics_log import MetricsLog
from lifelong_jax.run_folder import RunFolder
from lifelong_jax.saved import Saved
from lifelong_jax.task import Task
from lifelong_jax.trainer import Trainer

logger = logging.getLogger(__name__)


@dataclass
class StageRunner:
    learner: Learner
    method: Method
    folder: RunFolder
    scored: Sequence[Task[Any]]  # Every task that can be scored, learned or not.
    alarm: Alarm
    _seconds: dict[str, float] = field(default_factory=dict)

    def run(self, before: Saved, tasks: Sequence[Task[Any]]) -> Saved:
        """Teaches the tasks, going on from a checkpoint within this stage if there is one."""
        learner, config = self.learner, self.learner.config
        stage = Stage(len(before.stages), tasks, config.seed, self.folder.write_rows)
        previous = before.stages[-1] if before.stages else {"log_lines": 0, "updates": 0}
        unfinished = self.folder.unfinished(_identity(stage, before))
        resumed = checkpoints.newest(unfinished)
        self._seconds = {}

        with self._timed("prepare"):
            if resumed:
                logger.info("Resuming within %s.", stage.name)
                state = State(resumed.arrays["prepared"], resumed.record["facts"])
            else:
                state = self.method.prepare(learner, learner.prepare(before.state, stage), stage)
            lesson = learner.lesson(state, stage)

        with closing(MetricsLog(self.folder, (resumed.record if resumed else previous)["log_lines"])) as log:

            def write(kind: str, epoch: float, update: int, values: dict[str, float]) -> None:
                log.write(kind, stage.index, epoch, previous["updates"] + update, values)

            def score(model: State, epoch: int, save_between: bool) -> dict[str, Evaluation]:
                found = {}
                for task in self.scored:
                    if save_between:
                        self.alarm.check(save_progress)
                    found[task.name] = learner.evaluate(model, task, config.score_split)
                values = {f"{task}/{k}": v for task, one in found.items() for k, v in one.scores.items()}
                write("scores", epoch, trainer.updates, values)
                return found

            def after_epoch(epoch: int) -> None:
                if config.eval_every_epoch:
                    score(state.with_arrays(params=trainer.params), epoch, save_between=False)

            def save_progress() -> None:
                arrays, progress = trainer.snapshot()
                record = {"facts": state.facts, "progress": progress, "log_lines": log.lines}
                checkpoints.save(unfinished, Snapshot({"prepared": state.arrays, "trainer": arrays}, record))

            trainer = Trainer(lesson, state.params, config, learner.devices, stage.name, write)
            if resumed:
                trainer.restore(Snapshot(resumed.arrays.pop("trainer"), resumed.record["progress"]))
            with self._timed("train"):
                for _ in trainer.run(after_epoch):
                    self.alarm.check(save_progress)
            with self._timed("consolidate"):
                trained = state.with_arrays(params=trainer.params)
                trained = learner.consolidate(self.method.consolidate(learner, trained, stage), stage)
            with self._timed("evaluate"):
                evaluations = score(trained, trainer.epochs, save_between=True)

        outcome = {
            "name": stage.name,
            "tasks": [task.name for task in tasks],
            "scores": {task: dict(found.scores) for task, found in evaluations.items()},
            "standard_errors": {task: dict(found.standard_errors) for task, found in evaluations.items()},
            "updates": previous["updates"] + trainer.updates,
            "log_lines": log.lines,
            "seconds": self._seconds,
        }
        after = replace(before, state=trained, stages=[*before.stages, outcome])
        self.folder.discard_other_replays(stage.file_name)
        after.save(self.folder)
        discard_unfinished(self.folder)
        self.alarm.check(save=lambda: None)
        return after

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[phase] = round(time.perf_counter() - start, 2)


def discard_unfinished(folder: RunFolder) -> None:
    if folder.writes:
        for path in folder.unfinished("").parent.glob(folder.unfinished("*").name):
            shutil.rmtree(path)


def _identity(stage: Stage, before: Saved) -> str:
    """Keeps a stage from resuming what an abandoned `learn` of something else left behind."""
    data = [[task["name"], task["fingerprints"], task.get("overrides")] for task in before.data]
    return f"{stage.index + 1}-{hashlib.sha256(json.dumps(data).encode()).hexdigest()[:8]}"
