"""The Python API: `train`, `learn` and `load` each give a `Model`."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lifelong_cli.systems import find_system
from lifelong_jax import runtime
from lifelong_jax.config import override, read_preset
from lifelong_jax.devices import Devices, is_primary
from lifelong_jax.errors import UserError
from lifelong_jax.learner import Learner, State, System
from lifelong_jax.run_folder import RunFolder
from lifelong_jax.saved import Saved, earlier_tasks, reopen_config

__all__ = ["Model", "UserError", "learn", "load", "train"]

type PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model. No method of it takes a task id."""

    system: System
    learner: Learner
    state: State
    saved: Saved | None  # None for an exported model, which has no history.

    @property
    def results(self) -> dict[str, Any]:
        """The run's score matrices and their summaries, as in `results.json`."""
        return self._history().results

    def predict(self, inputs: Iterable[str | Mapping[str, Any]]) -> list[dict[str, Any]]:
        """One result for each input: a text, or a mapping like a JSONL row without its labels."""
        if isinstance(inputs, str | Mapping):
            raise UserError("predict takes a list of inputs; put the single one in a list.")
        with runtime.collector_paused():
            return [row for batch in self.predict_batches(map(self.system.as_input, inputs)) for row in batch]

    def predict_batches(self, inputs: Iterator[Any], size: int = 4096) -> Iterator[list[dict[str, Any]]]:
        """Streams over what the system's `read_inputs` or `as_input` gives."""
        while batch := list(itertools.islice(inputs, size)):
            with runtime.collector_paused():
                results = self.learner.predict(self.state, batch)
            yield results

    def evaluate(self, task: PathLike | None = None) -> dict[str, dict[str, float] | None]:
        """Scores on one task, or on each of the run's own: None where its rows are gone."""
        config = self.learner.config
        own = self.saved.data if self.saved else []
        if task is None:
            own = self._history().data
        elif any(described["name"] == task for described in own):
            own = [described for described in own if described["name"] == task]
        else:
            found = self.system.load_task(os.fspath(task), config, (config.score_split,))
            return {found.name: dict(self.learner.evaluate(self.state, found, config.score_split).scores)}
        scores: dict[str, dict[str, float] | None] = dict.fromkeys(described["name"] for described in own)
        for found in earlier_tasks(self.system, config, own):
            scores[found.name] = dict(self.learner.evaluate(self.state, found, config.score_split).scores)
        return scores

    def sample(self, task: str | None = None, count: int = 10, seed: int = 0) -> list[dict[str, Any]]:
        """Pseudo samples of a LAMAL model, for one learned task or for all."""
        if not hasattr(self.learner, "sample"):
            raise UserError("Only a LAMAL model generates samples.")
        return self.learner.sample(self.state, task, count, seed)

    def export(self, output: PathLike) -> None:
        """Writes a model that other tools load. The folder appears whole or not at all."""
        folder = Path(output).resolve()
        if folder.exists() and any(folder.iterdir()):
            raise UserError(f"{output} is not empty. Choose another --output.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial = Path(scratch) / folder.name
            partial.mkdir()
            self.learner.export(self.state, partial)
            partial.replace(folder)

    def _history(self) -> Saved:
        if self.saved is None:
            raise UserError("An exported model has no tasks or results of its own. Name a task to score.")
        return self.saved


def train(config: str | ConfigDict, workdir: PathLike, **overrides: Any) -> Model:
    """Trains a stream from a preset's name, a config file or a config. Called again, it resumes."""
    from lifelong_jax import stream

    runtime.keep_freed_memory()
    runtime.cache_compilations()
    resolved = override(read_preset(config) if isinstance(config, str) else config, overrides)
    saved = stream.train(find_system(resolved.system), resolved, Path(workdir))
    return _reported(saved, Path(workdir), {"devices": resolved.devices})


def learn(workdir: PathLike, task: PathLike, **overrides: Any) -> Model:
    """Teaches a trained run one more task. It needs none of the earlier training files."""
    from lifelong_jax import stream

    runtime.keep_freed_memory()
    runtime.cache_compilations()
    system = find_system(RunFolder(Path(workdir)).read("config.json")["config"]["system"])
    saved = stream.learn(system, Path(workdir), os.fspath(task), overrides)
    execution = {field: value for field, value in overrides.items() if field not in stream.TASK_FIELDS}
    return _reported(saved, Path(workdir), execution)


def load(folder: PathLike, **overrides: Any) -> Model:
    """Opens a run folder, or an exported CL-LSTM model. It executes no code from the folder."""
    runtime.cache_compilations()
    if (Path(folder) / "tagger.json").is_file():
        from cl_lstm_jax import export

        config, state = export.read(Path(folder))
        return _model(config.to_dict(), overrides, state, None)
    saved = Saved.read(RunFolder(Path(folder)))
    return _model(saved.config, overrides, saved.state, saved)


def _model(
    settings: Mapping[str, Any], overrides: Mapping[str, Any], state: State, saved: Saved | None
) -> Model:
    system = find_system(settings["system"])
    config = reopen_config(system, settings, overrides)
    devices = Devices.first(config.devices)
    placed = state.with_arrays(params=devices.put(state.params))
    return Model(system, system.learner(config, devices), placed, saved)


def _reported(saved: Saved, workdir: Path, overrides: Mapping[str, Any]) -> Model:
    if is_primary():
        from lifelong_jax import report

        report.write([workdir], workdir)
    return _model(saved.config, overrides, saved.state, saved)
