"""One turn of the stream loop: prepare, train, consolidate, evaluate."""

import hashlib
import json
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from lifelong_jax import judgement
from lifelong_jax.estimates import AGREEMENT, Evaluation, to_record
from lifelong_jax.learner import Learner, Lesson, Method, Stage
from lifelong_jax.runtime import return_freed_memory
from lifelong_jax.state import State
from lifelong_jax.storage import checkpoints, migrations
from lifelong_jax.storage.checkpoints import Snapshot
from lifelong_jax.storage.metrics_log import MetricsLog
from lifelong_jax.storage.run_folder import RunFolder
from lifelong_jax.storage.saved import Saved
from lifelong_jax.stream import forgetting, history, schedule
from lifelong_jax.stream.interrupts import SaveTrigger, deferring
from lifelong_jax.task import Task, is_built_in
from lifelong_jax.training.trainer import Trainer

logger = logging.getLogger(__name__)

type Save = Callable[[], None]


@dataclass
class StageRunner:
    """Runs the stages of one `train` or `learn`."""

    learner: Learner
    method: Method
    folder: RunFolder
    scored: Sequence[Task[Any]]  # Every task that can be scored, learned or not.
    trigger: SaveTrigger
    _seconds: dict[str, float] = field(default_factory=dict)

    def run(self, before: Saved, tasks: Sequence[Task[Any]], compared: Saved | None = None) -> Saved:
        """Teaches the tasks and saves the model, going on from a checkpoint within this stage if it can.

        Args:
            before: The run, without any task that these replace.
            tasks: The stage's.
            compared: For `learn`, the run as it is in the folder. Every task is then scored, that model's
                scores are recorded too, and a model that has lost a task is not saved.
        """
        config = self.learner.config
        public = all(map(is_built_in, before.data[: len(before.learned) + len(tasks)]))
        stage = Stage(len(before.stages), tasks, config.seed, self.folder.write_rows, public)
        self.folder.discard_replays(stage.index)
        after, ids = self._teach(before, stage, compared), {task["id"] for task in before.data}
        learned = compared.data[: len(compared.learned)] if compared else ()
        replaced = next((task for task in learned if task["id"] not in ids), None)
        after = replace(after, history=[*before.history, *history.learned(tasks, replaced)])
        if compared and not (config.allow_forgetting or self.method.baseline):
            try:
                forgetting.check(after)
            except forgetting.TaskLost:
                self.folder.discard_unfinished()
                self.folder.discard_replays(stage.index)
                raise
        after.save(self.folder)
        self.folder.discard_unfinished()
        if not public:
            self.folder.discard_samples()
        self.trigger.check(save=lambda: None)
        return after

    def _teach(self, before: Saved, stage: Stage, compared: Saved | None) -> Saved:
        learner, config, last = self.learner, self.learner.config, compared or before
        previous: dict[str, Any] = last.stages[-1] if last.stages else {"log_lines": 0, "updates": 0}
        number = max(last.stage_numbers, default=-1) + 1
        unfinished = self.folder.unfinished(_identity(stage, before))
        self._seconds, scored = {}, self.scored
        if not (compared or self.method.joint):
            scored = [scored[n] for n in schedule.scored_after(stage.index, len(scored), config.score_every)]
        taught = {*before.learned, *(task.name for task in stage.tasks)}
        scored = [
            task for task in scored if (not task.held_back if task.name in taught else self.method.transfers)
        ]
        rehearsed = self._rehearse(before.state, stage)
        stage = replace(stage, tasks=[task.whole() for task in stage.tasks])
        with self._timed("prepare"):
            state, lesson = self._prepare(before.state, stage)
        if compared and self.method.contradictions:
            found = self.method.contradictions(before.state, state)
            forgetting.check_contradictions(stage.name, found, config.allow_forgetting)

        resumed = checkpoints.newest_whole(unfinished, lambda snapshot: snapshot)
        lines = (resumed.record if resumed else previous)["log_lines"]
        with closing(MetricsLog(self.folder, number, lines, bool(resumed))) as log:

            def write(kind: str, epoch: float, update: int, values: dict[str, float]) -> None:
                log.write(kind, number, epoch, previous["updates"] + update, values)

            def write_scores(found: dict[str, Evaluation]) -> None:
                values = {f"{task}/{k}": one.score for task, each in found.items() for k, one in each.items()}
                write("scores", trainer.epochs, trainer.updates, values)

            def after_epoch(epoch: int) -> None:
                if config.eval_every_epoch:
                    write_scores(self._evaluate(state.with_arrays(params=trainer.params), scored, save))

            def save() -> None:
                """Without the prepared state: pseudo samples are text, and resuming makes them again."""
                arrays, progress = trainer.snapshot()
                record = {"progress": progress, "log_lines": log.lines}
                checkpoints.save(unfinished, Snapshot({"trainer": arrays}, record))

            trainer = Trainer(lesson, state, config, learner.devices, stage.name, write)
            if resumed:
                logger.info("Resuming within %s.", stage.name)
                trainer.restore(
                    migrations.trainer_arrays(resumed.arrays["trainer"], state), resumed.record["progress"]
                )
            del resumed
            with self._timed("train"):
                for _ in trainer.run(after_epoch):
                    self.trigger.check(save)
            with self._timed("consolidate"), self.trigger.interruptible(save):
                trained = self._consolidate(state.with_arrays(params=trainer.params), stage)
            with self._timed("evaluate"):
                evaluations = self._evaluate(trained, scored, save) | rehearsed
                outcome = to_record(evaluations)
                if not stage.index and self.method.transfers:  # Forward transfer is measured against these.
                    later = self.scored[len(stage.tasks) :]
                    outcome["untrained"] = to_record(self._evaluate(state, later, save))["scores"]
                if compared:
                    outcome |= self._compared(compared, trained, stage, save, before.learned)
                write_scores(evaluations)

        outcome |= {
            "name": stage.name,
            "tasks": [task.name for task in stage.tasks],
            "updates": previous["updates"] + trainer.updates,
            "log_lines": log.lines,
            "seconds": self._seconds,
            "number": number,
            "tallies": judgement.tallies(evaluations),
            "tallies_before": {k: v for k, v in previous.get("tallies", {}).items() if k in before.learned},
        }
        # Only the last stage keeps its tallies, or a checkpoint would grow with the square of the tasks.
        earlier = [{k: v for k, v in one.items() if not k.startswith("tallies")} for one in before.stages]
        return replace(before, state=trained, stages=[*earlier, outcome])

    def _prepare(self, state: State, stage: Stage) -> tuple[State, Lesson | None]:
        with deferring(False):
            state = self.method.prepare(self.learner, self.learner.prepare(state, stage), stage)
            return state, self.learner.lesson(state, stage)

    def _consolidate(self, trained: State, stage: Stage) -> State:
        return self.learner.consolidate(self.method.consolidate(self.learner, trained, stage), stage)

    def _rehearse(self, state: State, stage: Stage) -> dict[str, Evaluation]:
        """Scores the rows that are held back, by a throwaway model that learns the stage without them."""
        held, learner = [task for task in stage.tasks if task.held_back], self.learner
        if not held:
            return {}
        with self._timed("rehearse"), deferring(False):
            stage = replace(stage, publish=lambda name, rows: None)
            state, lesson = self._prepare(state, stage)
            name = f"{stage.name} without its held-out rows"
            trainer = Trainer(lesson, state, learner.config, learner.devices, name, lambda *line: None)
            deque(trainer.run(lambda epoch: None), maxlen=0)
            trained = self._consolidate(state.with_arrays(params=trainer.params), stage)
            return {task.name: learner.evaluate(trained, task, "test") for task in held}

    def _evaluate(self, model: State, tasks: Iterable[Task[Any]], save: Save) -> dict[str, Evaluation]:
        found = {}
        for task in tasks:
            with self.trigger.interruptible(save):
                found[task.name] = self.learner.evaluate(model, task, self.learner.config.score_split)
        return found

    def _compared(
        self, before: Saved, trained: State, stage: Stage, save: Save, kept: Sequence[str]
    ) -> dict[str, Any]:
        """The earlier model's scores, and for `kept` tasks whose rows are gone, agreement with it."""
        names = {task.name for task in self.scored}
        known = {task: found for task, found in before.stages[-1]["scores"].items() if task in kept}
        earlier = [task for task in self.scored if self.method.transfers or task.name in kept]
        unknown = self._evaluate(before.state, [task for task in earlier if task.name not in known], save)
        gone = {task["name"]: task["metric"] for task in before.data if task["name"] in {*kept} - names}
        agreement = {}
        if gone and self.method.agreement:
            with self.trigger.interruptible(save):
                agreement = self.method.agreement(self.learner, before.state, trained, stage, gone)
        return {"before": known | to_record(unknown)["scores"], AGREEMENT: to_record(agreement)}

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        return_freed_memory()
        start = time.perf_counter()
        yield
        self._seconds[phase] = round(time.perf_counter() - start, 2)


def _identity(stage: Stage, before: Saved) -> str:
    """Keeps a stage from resuming what an abandoned `learn` of something else left behind."""
    data = [[task["name"], task["fingerprints"], task.get("overrides")] for task in before.data]
    return f"{stage.index + 1}-{hashlib.sha256(json.dumps(data).encode()).hexdigest()[:8]}"
