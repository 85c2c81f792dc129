"""Settings of the whole process. The lasting ones are made only by the command line, or on request."""

import ctypes
import functools
import gc
import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import threadpoolctl

from lifelong_jax.paths import cache_dir

CACHE_BYTES = 10**9  # Past this, the programs that have gone unused longest are dropped.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Tells glibc to keep large freed blocks, so that a step need not fault its buffers in afresh.

    That is about a fifth of a GPT-2 step. Only threads that start after this call gain.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for setting, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            mallopt(setting, value)


def return_freed_memory() -> None:
    """Gives free blocks back to the system, before work whose arrays would not fit in them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would only keep visiting many small objects without cycles."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def cache_compilations() -> None:
    """Turns JAX's compilation cache on, unless the user has named a folder for it already."""
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)


@contextmanager
def absl_quietened(hidden: Callable[[logging.LogRecord], bool] = lambda line: False) -> Iterator[None]:
    """For calling a library that logs through absl: drops the `hidden` lines, and leaves logging as it was.

    At its first line, absl would give the root logger a handler if it had none.
    """

    def shown(line: logging.LogRecord) -> bool:
        return not hidden(line)

    absl, stand_in = logging.getLogger("absl"), logging.StreamHandler()
    absl.addFilter(shown)
    if not logging.root.handlers:
        logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        absl.removeFilter(shown)
        logging.root.removeHandler(stand_in)


def one_blas_thread() -> AbstractContextManager[object]:
    """For small products between JAX's: BLAS's threads go on spinning, which halves JAX's speed."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
