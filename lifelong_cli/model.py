"""What the Python API gives: a trained model that predicts, and is scored, inspected and exported."""

import itertools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lifelong_cli import inspection
from lifelong_jax import runtime
from lifelong_jax.errors import FREE_MEMORY, UserError, memory_explained
from lifelong_jax.estimates import Evaluation
from lifelong_jax.files import memory
from lifelong_jax.learner import Learner, System
from lifelong_jax.paths import local
from lifelong_jax.scores import scored_once_note
from lifelong_jax.state import State
from lifelong_jax.storage.new_folder import new_folder
from lifelong_jax.storage.saved import Saved, earlier_tasks
from lifelong_jax.task import Reading

type PathLike = str | os.PathLike[str]
# A name or a path; rows (a list of dicts, a DataFrame, a Dataset); or a mapping of splits to rows.
type TaskLike = Any

BATCH_SIZE = 4096  # Inputs that are predicted together.
_MEMORY_ADVICE = f"{FREE_MEMORY} A LAMAL model also takes a lower --config.activation_gb, such as 0.1."

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model. No method of it takes a task id."""

    system: System
    learner: Learner
    state: State
    saved: Saved | None  # None for an exported model, which has no history.
    folder: Path

    @property
    def results(self) -> dict[str, Any]:
        """The run's score matrices and their summaries, as in `results.json`."""
        return self._history().results

    def predict(self, inputs: Iterable[str | Mapping[str, Any]]) -> list[dict[str, Any]]:
        """One result for each input: a text, or a mapping like a JSONL row without its labels."""
        if isinstance(inputs, str | Mapping):
            raise UserError("predict takes a list of inputs; put the single one in a list.")
        with runtime.collector_paused():
            batches = itertools.batched(map(self.system.as_input, inputs), BATCH_SIZE, strict=False)
            return [row for batch in batches for row in self.predict_read(batch)]

    @memory_explained(_MEMORY_ADVICE)
    def predict_read(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """`predict` for what the system's `read_inputs` or `as_input` gave."""
        with runtime.collector_paused():
            return self.learner.predict(self.state, inputs)

    def evaluate(
        self, task: TaskLike = None, errors: PathLike | None = None
    ) -> dict[str, dict[str, Any] | None]:
        """Scores by task and metric, with the count of `rows` and each metric's 95% interval in `intervals`.

        A task also has the precision, recall and support of its `intents`, `slots` or `labels`, and its
        commonest `confusions`. Precision counts the rows of all the tasks that are scored.

        Args:
            task: One of the run's tasks, by name or folder, or any other. Of a file or of rows in memory,
                every row is scored. By default all of the run's tasks are, and one whose rows are gone, or
                learned, gets None.
            errors: A JSONL file to write the wrong rows to.
        """
        return inspection.summary(*self.judge(task, errors))

    @memory_explained(_MEMORY_ADVICE)
    def judge(
        self, task: TaskLike, errors: PathLike | None
    ) -> tuple[dict[str, Evaluation], dict[str, int | None]]:
        """What `evaluate` is made from: each scored task's evaluation, and every task's count of rows."""
        config, own = self.learner.config, self.saved.data if self.saved else []
        if errors is not None:
            inspection.check_errors_file(local(errors))
        with memory.offered([] if task is None else [offer(task, "rows")]) as sources:
            own = [one for one in own if _names(sources[0], one)] if sources else self._history().data
            if own:
                tasks = list(earlier_tasks(self.system, config, own))
            else:
                tasks = [self.system.load_task(sources[0], config, (config.score_split,), Reading.SCORING)]
                if self.saved and any(
                    described["source"] == tasks[0].source for described in self.saved.data
                ):
                    logger.warning("%s was learned from this file, so its score is no test.", tasks[0].name)
        if once := [described["name"] for described in own if described.get("scored_once")]:
            logger.warning(scored_once_note(once))
        found = {one.name: self.learner.evaluate(self.state, one, config.score_split) for one in tasks}
        if errors is not None:
            inspection.write_errors(found, local(errors))
        rows: dict[str, int | None] = dict.fromkeys(described["name"] for described in own)
        return found, rows | {one.name: len(one.rows(config.score_split)) for one in tasks}

    def info(self) -> dict[str, Any]:
        """Its tasks, labels, history and sizes, what `undo` would do, and what is stored of your text."""
        return inspection.info(self.learner, self.state, self.saved, self.folder)

    @memory_explained(_MEMORY_ADVICE)
    def sample(self, task: str | None = None, count: int = 10, seed: int = 0) -> list[dict[str, Any]]:
        """Pseudo samples of a model whose method is `lamal`, made as replay makes them.

        Args:
            task: A learned task's name. By default, all of them.
            count: The most samples of each task.
            seed: The same seed gives the same samples.
        """
        if not hasattr(self.learner, "sample"):
            raise UserError(
                f"This run's method is {self.learner.config.method}; only lamal generates samples."
            )
        if self.saved is None:
            raise UserError("An exported model generates no samples. Use its run's folder.")
        return self.learner.sample(self.state, task, count, seed)

    @memory_explained(FREE_MEMORY)
    def export(self, output: PathLike) -> None:
        """Writes a model that other tools load into `output`, which appears whole or not at all."""
        with new_folder(local(output)) as folder:
            self.learner.export(self.state, folder)

    def _history(self) -> Saved:
        if self.saved is None:
            raise UserError("An exported model has no tasks or results of its own. Name a task to score.")
        return self.saved


def offer(task: TaskLike, name: str) -> str | memory.InMemory:
    return os.fspath(task) if isinstance(task, str | os.PathLike) else memory.task_of(task, name)


def _names(task: str, described: Mapping[str, Any]) -> bool:
    """Whether `task` is a recorded task's name, or its folder."""
    folder = Path(task).expanduser().absolute()
    return task == described["name"] or (str(folder) == described["source"] and folder.is_dir())
