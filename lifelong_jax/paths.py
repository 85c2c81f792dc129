"""Where the bundled presets and samples are, where caches go, and which folders can be written to."""

import os
import re
from pathlib import Path

import platformdirs

from lifelong_jax.errors import UserError

_PACKAGE = Path(__file__).parent
# The wheel carries `configs/` and `data/` under `bundled/`; a checkout has them at its top.
_BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
CONFIGS = _BUNDLED / "configs"
DATA = _BUNDLED / "data"


def cache_dir() -> Path:
    """The folder of compiled programs and downloaded public data sets, never a user's own rows."""
    return local(os.environ.get("LIFELONG_CACHE_DIR") or platformdirs.user_cache_dir("lifelong-jax"))


def local(path: str | os.PathLike[str]) -> Path:
    """A user's name for a folder, which must not become a local one called `gs:` or `~`.

    A shell leaves the tilde of `--workdir=~/runs` as it is.
    """
    if address := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):(?:/|$)", os.fspath(path)):
        raise UserError(
            f"{address[1]}:// addresses cannot be read or written. Name a folder on this machine, such as "
            "one on which the bucket is mounted."
        )
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for a name such as ~old.)
