"""Orbax checkpoints of arrays and JSON that open on any devices and are verified when read."""

import asyncio
import errno
import json
import logging
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util

from lifelong_jax.devices import fetch
from lifelong_jax.errors import UserError, first_line, is_disk_full, is_out_of_memory, retry_with
from lifelong_jax.runtime import absl_quietened
from lifelong_jax.state import Tree

KEPT = 2  # The newest, and one to fall back on or to undo to.

logger = logging.getLogger(__name__)


class Unreadable(Exception):
    """A checkpoint is damaged, or may not be read. The message is the cause."""


class Snapshot(NamedTuple):
    arrays: Tree  # Nested dicts.
    record: dict[str, Any]


def save(folder: Path, snapshot: Snapshot) -> None:
    """Adds a checkpoint atomically. Every host must call this."""
    arrays = {
        name: np.asarray(array)
        for name, array in traverse_util.flatten_dict(fetch(snapshot.arrays), sep="/").items()
    }
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise UserError(
            f"Training diverged: some weights are not finite. {retry_with('a lower learning_rate')}"
        )
    # Orbax refuses arrays of size zero, such as the head of a label set that is still empty.
    empty = {name: [array.shape, array.dtype.name] for name, array in arrays.items() if not array.size}
    arrays = {name: array for name, array in arrays.items() if array.size}
    index: dict[str, Any] = {"record": snapshot.record, "empty": empty}
    index["checksum"] = _checksum(arrays, index)
    items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(arrays), index=ocp.args.JsonSave(index))
    try:
        # Orbax logs the traceback of a write to a full disk before it raises the error, which we explain.
        with (
            absl_quietened(lambda line: bool(line.exc_info and is_disk_full(line.exc_info[1]))),
            _manager(folder, max_to_keep=KEPT, cleanup_tmp_directories=True) as manager,
        ):
            manager.save((manager.latest_step() or 0) + 1, args=items)
    except ValueError as error:
        if is_disk_full(error):
            raise OSError(errno.ENOSPC, str(error)) from None
        raise


def keep_newest(folder: Path) -> None:
    """Removes all else from the folder. A checkpoint stops counting as one before any of it is gone."""
    newest, *older = numbers(folder)
    for number in older:
        (folder / str(number)).rename(folder / f"removed-{number}")
    for path in list(folder.iterdir()):
        if path.is_dir() and path.name != str(newest):
            shutil.rmtree(path)


def newest_whole[T](folder: Path, interpret: Callable[[Snapshot], T]) -> T | None:
    """The newest checkpoint that can be read and interpreted, for a caller that will redo the lost work."""
    for number in numbers(folder):
        try:
            return interpret(read(folder / str(number)))
        except Unreadable as error:
            logger.warning(
                "Checkpoint %s is damaged (%s); its work is done again.", folder / str(number), error
            )
    return None


def records(folder: Path) -> Iterator[dict[str, Any]]:
    """The JSON of each checkpoint in the folder that has any, unverified."""
    for number in numbers(folder):
        with suppress(OSError, ValueError, KeyError):
            yield _index(folder / str(number))["record"]


def _index(path: Path) -> dict[str, Any]:
    return json.loads((path / "index" / "metadata").read_bytes())


def numbers(folder: Path) -> list[int]:
    """The numbers of the checkpoints in the folder whose saving finished, newest first."""
    return sorted((int(path.name) for path in folder.glob("*") if path.name.isdigit()), reverse=True)


def read(path: Path) -> Snapshot:
    """One checkpoint, as NumPy arrays. Raises Unreadable unless all of it matches its checksum."""
    try:
        with absl_quietened():
            return _read(path)
    except Exception as error:  # Damage surfaces as many kinds of error, from many layers.
        if is_out_of_memory(error):
            raise
        raise Unreadable(first_line(error)[:120]) from None


class _PatientHandler(ocp.type_handlers.NumpyHandler):
    """Lets every read end before one's failure is raised, since Orbax then closes their event loop."""

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> Sequence[np.ndarray]:
        one = super().deserialize
        reads = (one([info], args and [args[index]]) for index, info in enumerate(infos))
        arrays: list[np.ndarray] = []
        for result in await asyncio.gather(*reads, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            arrays += result
        return arrays


def _read(path: Path) -> Snapshot:
    index = _index(path)
    registry = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _PatientHandler()), (jax.Array, ocp.type_handlers.ArrayHandler())
    )
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(type_handler_registry=registry)) as checkpointer:
        arrays = checkpointer.restore(path.resolve() / "arrays")
    if index.pop("checksum") != _checksum(arrays, index):
        raise ValueError("wrong checksum")
    arrays |= {name: np.zeros(shape, dtype) for name, (shape, dtype) in index["empty"].items()}
    return Snapshot(traverse_util.unflatten_dict(arrays, sep="/"), index["record"])


def _checksum(arrays: dict[str, np.ndarray], index: dict[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(index).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


def _manager(folder: Path, **options: Any) -> ocp.CheckpointManager:
    handlers = ocp.handlers.create_default_handler_registry(
        arrays=ocp.PyTreeCheckpointHandler(use_compression=False),  # Weights hardly compress.
        index=ocp.JsonCheckpointHandler(),
    )
    return ocp.CheckpointManager(
        folder.resolve(),
        options=ocp.CheckpointManagerOptions(enable_async_checkpointing=False, **options),
        handler_registry=handlers,
    )
