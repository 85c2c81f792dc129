"""When to take a checkpoint within a stage: on a timer and, on request, on SIGTERM and Ctrl-C."""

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


class _Signals(threading.local):
    """Handlers run in the main thread, so a run in any other never sees a signal."""

    received = 0  # The number of the signal that waits for a checkpoint.
    deferred = False


_signals = _Signals()


@contextmanager
def saving_on_signals() -> Iterator[None]:
    """Handles SIGINT and SIGTERM for the process: training saves a checkpoint and raises `Interrupted`.

    A second signal acts as it would without this.
    """
    is_main = threading.current_thread() is threading.main_thread()

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def note(number: int, frame: object) -> None:
        _signals.received = number
        restore()
        if not _signals.deferred:
            raise Interrupted(number)
        logger.warning("Saving a checkpoint before stopping. Interrupt again to stop without one.")

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield
    finally:
        restore()
        _signals.received = 0


@contextmanager
def deferring(deferred: bool = True) -> Iterator[None]:
    """Makes a signal wait for the next `SaveTrigger.check`, or with False, act at once."""
    before, _signals.deferred = _signals.deferred, deferred
    try:
        if _signals.received and not deferred:
            raise Interrupted(_signals.received)
        yield
    finally:
        _signals.deferred = before


class SaveTrigger:
    """Decides when a stage saves its progress: every so many `minutes`, and at a signal."""

    def __init__(self, minutes: float) -> None:
        self._interval = 60 * minutes
        self._last_saved = time.monotonic()

    def check(self, save: Callable[[], None]) -> None:
        """Saves if it is time, and stops if asked to. All hosts call this together and act alike."""
        received, due = _signals.received, time.monotonic() - self._last_saved >= self._interval
        if jax.process_count() > 1:
            received, due = multihost_utils.process_allgather(np.array([received, due])).max(axis=0)
        if received or due:
            save()
            self._last_saved = time.monotonic()
        if received:
            raise Interrupted(int(received))

    @contextmanager
    def interruptible(self, save: Callable[[], None]) -> Iterator[None]:
        """For long work that resuming repeats anyway: a signal calls `save` without waiting for its end.

        Hosts can save only together, so with several it does wait.
        """
        self.check(save)
        try:
            with deferring(jax.process_count() > 1):
                yield
        except Interrupted:
            save()
            raise
