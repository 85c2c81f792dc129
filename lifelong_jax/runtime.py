"""Settings of the whole process."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from lifelong_jax.paths import cache_dir

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so every step would fault its buffers in afresh.

    That is about a fifth of a GPT-2 step. Only threads that start after this call gain.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for setting, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            mallopt(setting, value)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For making many small objects without cycles, which the collector would only visit again and again."""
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
