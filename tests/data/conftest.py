import json
import os

import pytest

from lifelong_jax.config import override, shared_defaults


@pytest.fixture
def settings():
    return lambda **values: override(shared_defaults("any"), values)


@pytest.fixture
def real_data():
    if not os.environ.get("LIFELONG_DATA_DIR"):
        pytest.skip("LIFELONG_DATA_DIR is not set")
    return os.environ["LIFELONG_DATA_DIR"]


@pytest.fixture
def write(tmp_path):
    """Writes files into one folder and returns it. A list becomes JSON lines, and a dict JSON."""

    def write_files(files):
        for name, content in files.items():
            if isinstance(content, list):
                content = "".join(json.dumps(row) + "\n" for row in content)
            elif isinstance(content, dict):
                content = json.dumps(content)
            path = tmp_path / "mine" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "mine"

    return write_files
