"""A tagger as a small folder: `tagger.json` and `weights.safetensors`. It holds no exemplars."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax import traverse_util
from ml_collections import ConfigDict

from lifelong_jax.devices import fetch
from lifelong_jax.errors import UserError
from lifelong_jax.learner import State

FORMAT_VERSION = 1
ARRAYS = ("params", "experts", "router")
FACTS = ("lexicon", "cell", "experts", "routes")


def write(config: ConfigDict, state: State, folder: Path) -> None:
    arrays = fetch({name: tree for name, tree in state.arrays.items() if name in ARRAYS})
    flat = {
        name: np.ascontiguousarray(array)
        for name, array in traverse_util.flatten_dict(arrays, sep="/").items()
    }
    (folder / "weights.safetensors").write_bytes(safetensors.numpy.save(flat))
    settings = config.to_dict() | {"tasks": [], "data_dir": ""}  # These two hold the user's paths.
    facts = {name: value for name, value in state.facts.items() if name in FACTS}
    record = {"format_version": FORMAT_VERSION, "config": settings, "facts": facts}
    (folder / "tagger.json").write_text(json.dumps(record, ensure_ascii=False, indent=1), encoding="utf-8")


def read(folder: Path) -> tuple[ConfigDict, State]:
    try:
        record = json.loads((folder / "tagger.json").read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was exported in a newer format. Upgrade lifelong-jax to read it.")
        arrays = traverse_util.unflatten_dict(
            safetensors.numpy.load_file(folder / "weights.safetensors"), sep="/"
        )
        return ConfigDict(record["config"]), State(arrays, record["facts"])
    except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
        raise UserError(f"{folder} is not a whole exported tagger: {error}") from None
