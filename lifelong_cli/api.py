"""The Python API: `load`, and each function that changes a run, gives a `Model`."""

import itertools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lifelong_cli import inspection
from lifelong_cli.systems import find_system
from lifelong_jax import runtime
from lifelong_jax.config import CHANGEABLE_FIELDS, override, read_preset
from lifelong_jax.devices import Devices, is_primary
from lifelong_jax.errors import FREE_MEMORY, UserError, memory_explained
from lifelong_jax.estimates import Evaluation
from lifelong_jax.files import memory
from lifelong_jax.files.text import as_text
from lifelong_jax.learner import Learner, System
from lifelong_jax.paths import local
from lifelong_jax.scores import scored_once_note
from lifelong_jax.state import State
from lifelong_jax.storage import exports
from lifelong_jax.storage.new_folder import new_folder
from lifelong_jax.storage.run_folder import RunFolder
from lifelong_jax.storage.saved import Saved, earlier_tasks, reopen_config
from lifelong_jax.stream.interrupts import saving_on_signals
from lifelong_jax.task import Reading

__all__ = [
    "Model",
    "UserError",
    "forget",
    "intents",
    "learn",
    "load",
    "saving_on_signals",
    "speed_up_process",
    "train",
    "undo",
]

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
        with memory.offered([] if task is None else [_offer(task, "rows")]) as sources:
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


def _offer(task: TaskLike, name: str) -> str | memory.InMemory:
    return os.fspath(task) if isinstance(task, str | os.PathLike) else memory.task_of(task, name)


def _names(task: str, described: Mapping[str, Any]) -> bool:
    """Whether `task` is a recorded task's name, or its folder."""
    folder = Path(task).expanduser().absolute()
    return task == described["name"] or (str(folder) == described["source"] and folder.is_dir())


@memory_explained(FREE_MEMORY)
def train(config: str | ConfigDict, workdir: PathLike, **overrides: Any) -> Model:
    """Trains a stream of tasks. Called again, it resumes.

    Args:
        config: A preset's name, a Python file with a `get_config()`, or a config.
        workdir: The run's folder: a new one, an empty one, or that of the same call.
        **overrides: Values for the config's fields, such as `tasks=["january", "february"]`. A task may also
            be rows in memory, as for `learn`.
    """
    from lifelong_jax.stream import loop

    folder, given = local(workdir), overrides.get("tasks", "")
    tasks = [] if isinstance(given, str) else [_offer(task, f"task-{n}") for n, task in enumerate(given, 1)]
    with memory.offered(tasks) as sources:
        overrides |= {"tasks": sources} if sources else {}
        resolved = override(read_preset(config) if isinstance(config, str) else config, overrides)
        return _reported(loop.train(find_system, resolved, folder), folder, {"devices": resolved.devices})


@memory_explained(FREE_MEMORY)
def learn(workdir: PathLike, task: TaskLike, replace: str | None = None, **overrides: Any) -> Model:
    """Teaches a trained run one more task. It needs none of the earlier training files.

    Args:
        workdir: The run's folder.
        task: A built-in name, a `tfds:` name, a folder or a file. Or rows in memory: a list of dicts, a
            DataFrame or a Dataset, alone or as in `{"name": "may", "train": rows, "test": rows}`.
        replace: The name of a learned task, which is removed in the same step.
        **overrides: `epochs`, `batch_size`, `learning_rate` or `max_train_examples` for this task, and
            whatever `load` takes.
    """
    from lifelong_jax.stream import loop

    folder = local(workdir)
    with memory.offered([_offer(task, replace or "rows")]) as (source,):
        return _reported(loop.learn(find_system, folder, source, overrides, replace), folder, overrides)


@memory_explained(FREE_MEMORY)
def forget(workdir: PathLike, task: str, **overrides: Any) -> Model:
    """Removes the named task, with all that came from its rows. It needs no data, and cannot be undone."""
    from lifelong_jax.stream import corrections

    return _reported(
        corrections.forget(find_system, local(workdir), task, overrides), local(workdir), overrides
    )


@memory_explained(FREE_MEMORY)
def undo(workdir: PathLike, **overrides: Any) -> Model:
    """Goes back one step: to the model before the last `learn`, replacement or change of intents."""
    from lifelong_jax.stream import corrections

    return _reported(corrections.undo(find_system, local(workdir), overrides), local(workdir), overrides)


@memory_explained(FREE_MEMORY)
def intents(
    workdir: PathLike,
    rename: Mapping[str, str] | Sequence[tuple[str, str]] = (),
    drop: str | Sequence[str] = (),
    **overrides: Any,
) -> Model:
    """Renames, merges or drops a tagger's intents, in one step and without training.

    Args:
        workdir: The run's folder.
        rename: From old names to new ones. Where the new one exists, the two are merged.
        drop: Intents that are no longer to be predicted. Their statistics stay.
        **overrides: Whatever `load` takes.
    """
    from lifelong_jax.stream import corrections

    pairs = rename.items() if isinstance(rename, Mapping) else rename
    renamed = [(as_text(old, "a name"), as_text(new, "a name")) for old, new in pairs]
    dropped = [as_text(name, "a name") for name in ([drop] if isinstance(drop, str) else drop)]
    saved = corrections.edit_intents(find_system, local(workdir), renamed, dropped, overrides)
    return _reported(saved, local(workdir), overrides)


@memory_explained(FREE_MEMORY)
def load(folder: PathLike, **overrides: Any) -> Model:
    """Opens a model. It changes nothing in the folder, and executes no code from it.

    Args:
        folder: A run's folder, or an export.
        **overrides: Fields that say where and how to compute, such as `devices` and `precision`, and
            `model` or `encoder` if the pretrained model has moved.
    """
    path = local(folder)
    if (path / "tagger.json").is_file():
        from cl_lstm_jax import export

        state, settings = exports.read(export.FILES, path, find_system("cl_lstm").from_version_1)
        return _model(settings, overrides, state, None, path)
    if (path / "lifelong.json").is_file():
        from lamal_jax.export import read

        find_system("lamal")  # Importing it makes its records known.
        state, settings = read(path)
        return _model(settings, overrides, state, None, path)
    saved = Saved.read(RunFolder(path), find_system).with_bases_at(overrides)
    return _model(saved.config, overrides, saved.state, saved, path)


def speed_up_process() -> None:
    """Changes two settings of the whole process, as the command line does. Call it before any other work.

    It turns on JAX's compilation cache, and tells glibc to keep freed memory, which saves each step from
    faulting its buffers in again.
    """
    runtime.keep_freed_memory()
    runtime.cache_compilations()


def _model(
    settings: Mapping[str, Any], overrides: Mapping[str, Any], state: State, saved: Saved | None, folder: Path
) -> Model:
    system = find_system(settings["system"])
    config = reopen_config(system, settings, overrides)
    system.check(config)
    devices = Devices.first(config.devices)
    placed = state.with_arrays(params=devices.put(state.params))
    return Model(system, system.learner(config, devices, state), placed, saved, folder)


def _reported(saved: Saved, workdir: Path, overrides: Mapping[str, Any]) -> Model:
    if is_primary():
        from lifelong_jax import report

        try:
            report.write([workdir], workdir)
        except UserError as error:
            logger.warning("The model is saved, but its report is not written: %s", error)
    kept = {field: value for field, value in overrides.items() if field in CHANGEABLE_FIELDS}
    return _model(saved.config, kept, saved.state, saved, workdir)
