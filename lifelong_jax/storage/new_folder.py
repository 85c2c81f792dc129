"""Writing a folder that appears whole or not at all, and takes the place of nothing."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from lifelong_jax.errors import UserError

_SCRATCH = ".lifelong-partial-"


@contextmanager
def new_folder(output: Path) -> Iterator[Path]:
    """Gives an empty folder to fill, which then becomes `output`.

    It also removes what killed calls left beside `output`. A live call's lock tells its folder from those.
    """
    folder = output.resolve()
    for lock in folder.parent.glob(f"{_SCRATCH}*/.lock"):
        with suppress(OSError), filelock.FileLock(lock).acquire(blocking=False):
            shutil.rmtree(lock.parent)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{output} is not empty. Choose another --output.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder.parent) as scratch,
        filelock.FileLock(Path(scratch, ".lock")),
    ):
        partial = Path(scratch, "folder")
        partial.mkdir()
        yield partial
        partial.replace(folder)
