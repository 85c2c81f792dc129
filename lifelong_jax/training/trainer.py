"""Trains one lesson: epochs, logging, the best epoch, and a state that can be saved at any batch."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from lifelong_jax.devices import Devices, fetch
from lifelong_jax.errors import UserError, retry_with
from lifelong_jax.freezing import Frozen
from lifelong_jax.learner import Lesson
from lifelong_jax.state import State, Tree
from lifelong_jax.step import Metrics, TrainState
from lifelong_jax.training.dispatch import Dispatcher
from lifelong_jax.training.progress import progress_bar
from lifelong_jax.training.sharding import StateSharding

_LINES_PER_EPOCH = 50
_MOST_BATCHES_PER_LINE = 100
_NO_LESSON = Lesson(lambda state, batch, constants: (state, {}), lambda params: (), lambda epoch: ())

type Log = Callable[[str, float, int, dict[str, float]], None]  # (kind, epoch, update, values)


@dataclass
class Progress:
    """How far a lesson has been trained."""

    epoch: int = 0
    batch: int = 0
    unlogged: list[dict[str, float]] = field(default_factory=list)
    best_score: float | None = None
    best_epoch: int = 0
    done: bool = False


class Trainer:
    """Trains one lesson from a prepared model.

    Args:
        lesson: The step and its batches. With None, the model stays as it is.
        model: The weights to start from, and which of them are frozen.
        config: Gives `epochs` and `shard_weights`.
        devices: Where to train.
        name: The stage's name, for progress bars and errors.
        log: Called with each line of metrics.
    """

    def __init__(
        self, lesson: Lesson | None, model: State, config: ConfigDict, devices: Devices, name: str, log: Log
    ) -> None:
        self._lesson, self._epochs, self._frozen = lesson or _NO_LESSON, config.epochs, Frozen.of(model)
        self._name, self._log = name, log
        self._sharding = StateSharding(devices, config.shard_weights)
        self._state = self._sharding.start(model.params, self._lesson.init_optimizer)
        self._best: Tree = {}
        self._progress = Progress(done=lesson is None)
        self._running: deque[tuple[Metrics, int]] = deque()  # Dispatches not yet read, and their sizes.

    @property
    def params(self) -> Tree:
        return self._state.params

    @property
    def epochs(self) -> int:
        return self._progress.epoch

    @property
    def updates(self) -> int:
        return int(self._state.step)

    def run(self, after_epoch: Callable[[int], None]) -> Iterator[None]:
        """Trains to the end, yielding wherever `snapshot` may be called. `after_epoch` may call it too."""
        progress = self._progress
        dispatcher = Dispatcher(self._lesson, self._sharding, self._state)
        while not progress.done:
            if progress.epoch and not progress.batch:
                after_epoch(progress.epoch)
            yield from self._run_epoch(dispatcher)
            progress.epoch, progress.batch = progress.epoch + 1, 0
            progress.done = self._validate() or progress.epoch == self._epochs
            if progress.done:
                params = self._sharding.put(self._best) if self._best else self.params
                self._state, self._best = TrainState(params, (), self._state.step), {}

    def _run_epoch(self, dispatcher: Dispatcher) -> Iterator[None]:
        progress, batches = self._progress, self._lesson.batches(self._progress.epoch)
        per_line = min(math.ceil(len(batches) / _LINES_PER_EPOCH), _MOST_BATCHES_PER_LINE)
        title = f"{self._name} epoch {progress.epoch + 1}/{self._epochs}"
        with progress_bar(title, len(batches), "batch", progress.batch) as bar:
            examples = 0
            while progress.batch < len(batches):
                line_end = min((progress.batch // per_line + 1) * per_line, len(batches))
                for group in dispatcher.groups(batches[index] for index in range(progress.batch, line_end)):
                    self._state, metrics = dispatcher.run(self._state, group)
                    self._running.append((metrics, len(group)))
                    progress.batch += len(group)
                    examples += sum(batch.examples for batch in group)
                    self._collect(leave_running=1)  # The device works on this group while we make the next.
                    bar.update(len(group))
                    # Hosts must wait for each other to agree on a checkpoint, so they do it less often.
                    if progress.batch < line_end and jax.process_count() == 1:
                        yield
                loss = self._write_line(progress.epoch + progress.batch / len(batches))
                speed = examples / max(bar.format_dict["elapsed"], 1e-9)
                bar.set_postfix_str(f"{speed:,.1f} examples/s, loss {loss:.3f}", refresh=False)
                yield

    def _collect(self, leave_running: int) -> None:
        while len(self._running) > leave_running:
            running, batches = self._running.popleft()
            metrics = {name: float(value) for name, value in jax.device_get(running).items()}
            if not math.isfinite(metrics["loss"]):
                raise UserError(
                    f"Training diverged on {self._name}: the loss is {metrics['loss']} in epoch "
                    f"{self._progress.epoch + 1}. {retry_with('a lower learning_rate')}"
                )
            self._progress.unlogged += [metrics] * batches

    def _write_line(self, epoch: float) -> float:
        self._collect(leave_running=0)
        rows = self._progress.unlogged
        means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
        self._log("train", epoch, self.updates, means)
        rows.clear()
        return means["loss"]

    def _validate(self) -> bool:
        """Remembers the best epoch, and says whether patience has run out."""
        progress = self._progress
        if self._lesson.validate is None:
            return False
        score = float(self._lesson.validate(self.params))
        self._log("validation", progress.epoch, self.updates, {"score": score})
        if progress.best_score is None or score >= progress.best_score:
            progress.best_score, progress.best_epoch = score, progress.epoch
            self._best = fetch(jax.tree.map(jnp.copy, self.params))
        return 0 < self._lesson.patience <= progress.epoch - progress.best_epoch

    def snapshot(self) -> tuple[Tree, dict[str, Any]]:
        """The arrays and JSON from which `restore` goes on. Frozen weights are not among them."""
        self._collect(leave_running=0)
        rest = {str(number): leaf for number, leaf in enumerate(jax.tree.leaves(self._state[1:]))}
        best = self._best and self._frozen.trained(self._best)
        return {"params": self._frozen.trained(self.params), "best": best, "rest": rest}, asdict(
            self._progress
        )

    def restore(self, arrays: Tree, progress: dict[str, Any]) -> None:
        """Goes on from a `snapshot` of the same lesson, which may have been taken on other devices."""
        self._progress = Progress(**progress)
        like = (() if self._progress.done else self._state.opt_state, self._state.step)
        leaves = [arrays["rest"][str(number)] for number in range(len(arrays["rest"]))]
        rest = jax.tree.unflatten(jax.tree.structure(like), leaves)
        self._state = self._sharding.own(TrainState(self._frozen.whole(arrays["params"]), *rest))
        self._best = self._frozen.whole(arrays["best"]) if arrays.get("best") else {}
