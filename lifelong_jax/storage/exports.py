"""An exported model's settings and records, as one JSON file and one of arrays."""

import json
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import safetensors.numpy
from flax import traverse_util

from lifelong_jax.backbones.huggingface import BASES
from lifelong_jax.errors import UserError
from lifelong_jax.state import State
from lifelong_jax.storage import codec
from lifelong_jax.storage.run_folder import FORMAT_VERSION

type Opened = tuple[State, dict[str, Any]]  # The model and its settings.


class Files(NamedTuple):
    """The names that a system gives the two."""

    content: str
    arrays: str


def write(files: Files, settings: dict[str, Any], state: State, folder: Path) -> None:
    """Stores the state's weights and records in `folder`, and the settings without the user's paths."""
    model, arrays = codec.encode({"params": state.params, "records": [*state.records.values()]})
    (folder / files.arrays).write_bytes(safetensors.numpy.save(arrays))
    names = {base.field: PurePath(settings[base.field]).name for base in BASES if base.field in settings}
    content = {
        "format_version": FORMAT_VERSION,
        "config": settings | names | {"tasks": [], "data_dir": ""},
        **model,
    }
    (folder / files.content).write_text(json.dumps(content, ensure_ascii=False, indent=1), encoding="utf-8")


def read(
    files: Files, folder: Path, from_version_1: Callable[[Any, Any, Any], Opened] | None = None
) -> Opened:
    """What `write` stored in `folder`. `from_version_1` is the system's migration."""
    try:
        content = json.loads((folder / files.content).read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was exported in a newer format. Upgrade lifelong-jax to read it.")
        arrays = safetensors.numpy.load_file(folder / files.arrays)
        if from_version_1 and content["format_version"] == 1:
            return from_version_1(
                traverse_util.unflatten_dict(arrays, sep="/"), content["facts"], content["config"]
            )
        params, records = codec.decode([content["params"], content["records"]], arrays)
        return State({"params": params}).with_records(*records), content["config"]
    except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
        raise UserError(f"{folder} is not a whole exported model: {error}") from None
