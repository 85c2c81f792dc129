"""Where the bundled presets and samples are, and where caches go."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent
# The wheel carries `configs/` and `data/` under `bundled/`; a checkout has them at its top.
_BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
CONFIGS = _BUNDLED / "configs"
DATA = _BUNDLED / "data"


def cache_dir() -> Path:
    """Holds compiled programs and downloaded public data sets, never a user's own rows."""
    return Path(os.environ.get("LIFELONG_CACHE_DIR") or platformdirs.user_cache_dir("lifelong-jax"))
