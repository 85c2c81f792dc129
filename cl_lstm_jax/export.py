"""A tagger as a small folder: `tagger.json` and `weights.safetensors`. It holds no exemplars."""

import json
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import safetensors.numpy
from flax import traverse_util
from ml_collections import ConfigDict

from lifelong_jax.errors import UserError
from lifelong_jax.state import State
from lifelong_jax.storage import codec
from lifelong_jax.storage.run_folder import FORMAT_VERSION

type Opened = tuple[State, dict[str, Any]]  # The model and its settings.


def write(config: ConfigDict, state: State, folder: Path) -> None:
    """Fills `folder` with the state's weights and records."""
    model, arrays = codec.encode({"params": state.params, "records": [*state.records.values()]})
    (folder / "weights.safetensors").write_bytes(safetensors.numpy.save(arrays))
    # These hold the user's paths.
    settings = config.to_dict() | {"tasks": [], "data_dir": "", "encoder": PurePath(config.encoder).name}
    content = {"format_version": FORMAT_VERSION, "config": settings, **model}
    (folder / "tagger.json").write_text(json.dumps(content, ensure_ascii=False, indent=1), encoding="utf-8")


def read(folder: Path, from_version_1: Callable[[Any, Any, Any], Opened]) -> Opened:
    """What `write` stored in `folder`. `from_version_1` is the system's migration."""
    try:
        content = json.loads((folder / "tagger.json").read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was exported in a newer format. Upgrade lifelong-jax to read it.")
        arrays = safetensors.numpy.load_file(folder / "weights.safetensors")
        if content["format_version"] == 1:
            return from_version_1(
                traverse_util.unflatten_dict(arrays, sep="/"), content["facts"], content["config"]
            )
        params, records = codec.decode([content["params"], content["records"]], arrays)
        return State({"params": params}).with_records(*records), content["config"]
    except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
        raise UserError(f"{folder} is not a whole exported tagger: {error}") from None
