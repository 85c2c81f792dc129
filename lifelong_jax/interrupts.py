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
    """A signal stopped the work, and what there was to save is saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped. The same command resumes.")
        self.signal_number = signal_number


class Alarm:
    def __init__(self, minutes: float) -> None:
        self._interval = 60 * minutes
        self._last_saved = time.monotonic()
        self._signal = 0
        self._at_once = False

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
            if self._at_once:
                raise Interrupted(number)
            logger.warning("Saving a checkpoint before stopping. Interrupt again to stop without one.")

        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield self
        finally:
            restore()

    @contextmanager
    def at_once(self, save: Callable[[], None] | None = None) -> Iterator[None]:
        """For long work that resuming repeats anyway: a signal does not wait for its end.

        `save` is called first, if there is one. Hosts can save only together, so they then do wait.
        """
        if save:
            self.check(save)
        try:
            self._at_once = save is None or jax.process_count() == 1
            if self._signal and self._at_once:
                raise Interrupted(self._signal)
            yield
        except Interrupted:
            self._at_once = False
            if save:
                save()
            raise
        finally:
            self._at_once = False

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
