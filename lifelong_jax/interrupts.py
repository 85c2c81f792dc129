"""Deciding when to take a checkpoint within a stage: on a timer, on SIGTERM and on Ctrl-C."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

logger = logging.getLogger(__name__)


class Interrupted(KeyboardInterrupt):
    """Training stopped at a signal, after saving."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped after saving a checkpoint. The same command resumes.")
        self.signal_number = signal_number


class Alarm:
    def __init__(self, minutes: float) -> None:
        self._interval = 60 * minutes
        self._last_saved = time.monotonic()
        self._signal = 0

    @contextmanager
    def listening(self) -> Iterator[Alarm]:
        """Defers a first signal to the next `check`. A second one acts at once."""
        numbers = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

        def note(number: int, frame: object) -> None:
            self._signal = number
            restore()
            logger.warning("Saving a checkpoint before stopping. Interrupt again to stop without one.")

        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield self
        finally:
            restore()

    def check(self, save: Callable[[], None]) -> None:
        """Saves if it is time, and stops if asked to. All hosts call this together and act alike."""
        received, due = self._signal, time.monotonic() - self._last_saved >= self._interval
        if jax.process_count() > 1:
            received, due = multihost_utils.process_allgather(np.array([received, due])).max(axis=0)
        if received or due:
            save()
            self._last_saved = time.monotonic()
        if received:
            raise Interrupted(int(received))
