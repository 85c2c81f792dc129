"""`parts/` in a run folder: values that are written once, so that saving a stage costs the same at any task.

A part is one safetensors file, with its JSON in the header. Its name ends in the checksum of its bytes.
"""

import hashlib
import json
import re
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import Any

import safetensors.numpy

from lifelong_jax.state import Part
from lifelong_jax.storage import codec
from lifelong_jax.storage.checkpoints import Unreadable
from lifelong_jax.storage.run_folder import RunFolder, write_whole

_NAME = re.compile(r"(?P<label>[\w-]+)\.(?P<checksum>[0-9a-f]{16})\.safetensors")

# The file that each part in memory was read from or written to. A file that is merely there may be damaged.
_files: weakref.WeakKeyDictionary[Part[Any], Path] = weakref.WeakKeyDictionary()


def store(folder: RunFolder, part: Part[Any]) -> str:
    """The name of the part's file, which is written unless that has been done."""
    if part not in _files or _files[part].parent != folder.parts:
        content, arrays = codec.encode(part.value)
        packed = safetensors.numpy.save(arrays, {"value": json.dumps(content)})
        file = folder.parts / f"{part.label}.{_checksum(packed)}.safetensors"
        if folder.writes:
            write_whole(file, packed)
        _files[part] = file
    return _files[part].name


def load(folder: RunFolder, name: str) -> Part[Any]:
    """The part that `store` gave this name."""
    named, file = _NAME.fullmatch(name), folder.parts / name
    try:
        packed = file.read_bytes() if named else b""
    except OSError as error:
        raise Unreadable(f"its part {file}: {error.strerror}") from None
    if not named or _checksum(packed) != named["checksum"]:
        raise Unreadable(f"its part {file} has the wrong checksum")
    header = json.loads(packed[8 : 8 + int.from_bytes(packed[:8], "little")])
    content = json.loads(header["__metadata__"]["value"])
    part = Part(named["label"], codec.decode(content, safetensors.numpy.load(packed)))
    _files[part] = file
    return part


def keep_only(folder: RunFolder, names: Collection[str]) -> None:
    """Removes every other part, such as those of a stage that was killed before its checkpoint."""
    for file in list(folder.parts.glob("*")) if folder.writes else ():
        if file.name not in names and _NAME.fullmatch(file.name.removeprefix(".").removesuffix(".partial")):
            file.unlink()


def _checksum(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()[:16]
