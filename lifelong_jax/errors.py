"""Mistakes that a user can put right."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_NO_MEMORY = re.compile("out of memory|bad_alloc|failed to allocate|allocation failed", re.I)


class UserError(Exception):
    """Its message names the cause; the command line prints it without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one if any is near."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")


def retry_with(change: str) -> str:
    """Advice to change a setting that `learn` takes for its task, but that a run is not resumed with."""
    return f"Run it again with {change}; `train` then needs a new --workdir."


FREE_MEMORY = "Free some, or use a machine that has more."
LOWER_BATCH_SIZE = f"Free some, and the same command resumes. Or: {retry_with('a lower batch_size')}"


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """XLA and TensorStore have no class of error for it."""
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError | ValueError) and bool(_NO_MEMORY.search(str(error)))
    )


def is_disk_full(error: BaseException | None) -> bool:
    """TensorStore, which writes a checkpoint's arrays, raises ValueError for everything."""
    if isinstance(error, ValueError):
        return str(error).startswith("RESOURCE_EXHAUSTED") and not is_out_of_memory(error)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def memory_explained(advice: str) -> Iterator[None]:
    """Turns running out of memory, on the host or on a device, into a UserError that gives `advice`."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError(f"Out of memory ({first_line(error)[:160].rstrip('.')}). {advice}") from None
        raise
