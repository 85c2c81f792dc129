"""The Python API: `load`, and each function that changes a run, gives a `Model`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lifelong_cli.model import Model, PathLike, TaskLike, offer
from lifelong_cli.systems import find_system
from lifelong_jax import runtime
from lifelong_jax.config import CHANGEABLE_FIELDS, override, read_preset
from lifelong_jax.devices import Devices, is_primary
from lifelong_jax.errors import FREE_MEMORY, UserError, memory_explained
from lifelong_jax.files import memory
from lifelong_jax.files.text import as_text
from lifelong_jax.paths import local
from lifelong_jax.state import State
from lifelong_jax.storage import exports
from lifelong_jax.storage.run_folder import RunFolder
from lifelong_jax.storage.saved import Saved, reopen_config
from lifelong_jax.stream.interrupts import saving_on_signals

__all__ = [
    "Model",
    "UserError",
    "forget",
    "intents",
    "learn",
    "load",
    "saving_on_signals",
    "serve",
    "speed_up_process",
    "train",
    "undo",
]

logger = logging.getLogger(__name__)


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
    tasks = [] if isinstance(given, str) else [offer(task, f"task-{n}") for n, task in enumerate(given, 1)]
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
    with memory.offered([offer(task, replace or "rows")]) as (source,):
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


def serve(folder: PathLike, host: str = "127.0.0.1", port: int = 8000, **overrides: Any) -> None:
    """Answers predictions over HTTP until a signal, and follows the folder's changes.

    Args:
        folder: A run's folder, or an export.
        host: Any but the loopback needs the environment's LIFELONG_TOKEN.
        port: 0 takes any free one.
        **overrides: Whatever `load` takes.
    """
    from lifelong_cli.serving import server

    server.run(local(folder), lambda: load(folder, **overrides), host, port)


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
