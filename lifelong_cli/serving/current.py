"""The model that a folder holds now, ready to answer. A thread follows the folder's changes."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lifelong_cli.model import Model
from lifelong_jax.errors import UserError
from lifelong_jax.storage import checkpoints
from lifelong_jax.storage.run_folder import RunFolder

POLL_SECONDS, RETRY_SECONDS = 0.25, 5

logger = logging.getLogger(__name__)


class Current:
    """Opening it raises UserError if the folder has no model. `model` is None until that has compiled."""

    def __init__(self, folder: Path, load: Callable[[], Model]) -> None:
        self._folder, self._load, self._stopped = folder, load, threading.Event()
        self._served = self._version()
        self._first: Model | None = load()
        self.model: Model | None = None
        self.problem: str | None = None  # Why the folder's newest model is not the one that is served.

    def _version(self) -> list[tuple[str, int]]:
        """Changes when a step is finished in the folder, or another run or export takes its place."""
        finished = RunFolder(self._folder).finished
        marks = [finished / str(number) for number in checkpoints.numbers(finished)[:1]]
        with suppress(OSError):
            return [
                (str(path), path.stat().st_mtime_ns) for path in marks or sorted(self._folder.glob("*.json"))
            ]
        return []

    def follow(self) -> None:
        """Runs until `stop`. It raises only if the first model cannot answer."""
        assert self._first is not None
        self.model, self._first = _warmed(self._first), None
        logger.info("The model is ready.")
        while not self._stopped.wait(RETRY_SECONDS if self.problem else POLL_SECONDS):
            if (version := self._version()) == self._served:
                self.problem = None
                continue
            try:
                self.model = _warmed(self._load())
            except (
                Exception
            ) as error:  # Whatever is wrong with the folder, the earlier model can still answer.
                problem = str(error) if isinstance(error, UserError | OSError) else type(error).__name__
                if version == self._version() and problem != self.problem:  # Else it changed as it was read.
                    logger.warning("Still serving the earlier model: %s", problem)
                    self.problem = problem
            else:
                self._served, self.problem = version, None
                logger.info("Serving the folder's new model.")

    def stop(self) -> None:
        self._stopped.set()


def _warmed(model: Model) -> Model:
    model.learner.warm_up(model.state)
    model.predict(["hello"])
    return model
