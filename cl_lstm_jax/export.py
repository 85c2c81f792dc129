"""A tagger as a small folder: `tagger.json` and `weights.safetensors`. It holds no exemplars."""

from pathlib import Path

from ml_collections import ConfigDict

from lifelong_jax.state import State
from lifelong_jax.storage import exports

FILES = exports.Files("tagger.json", "weights.safetensors")


def write(config: ConfigDict, state: State, folder: Path) -> None:
    """Fills `folder` with the state's weights and records."""
    exports.write(FILES, config.to_dict(), state, folder)
