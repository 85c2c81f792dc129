"""The product as users install it. It downloads the dependencies and distilgpt2, and takes minutes."""

import json
import os
import subprocess

import pytest

from tests.streams import ROOT


@pytest.mark.skipif(not os.environ.get("LIFELONG_TEST_INSTALL"), reason="LIFELONG_TEST_INSTALL is not set")
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_both_demos_run_outside_the_checkout(origin, tmp_path):
    plain = {"JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": "", "LIFELONG_CACHE_DIR": str(tmp_path / "cache")}

    def run(*command):
        subprocess.run(command, cwd=tmp_path, env=os.environ | plain, check=True)

    uv, source = ROOT / ".tools/bin/uv", f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run(uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    run(uv, "venv", "--python", "3.14", "env")
    run(uv, "pip", "install", "--compile-bytecode", "--python", "env", source)
    assert not [
        *tmp_path.glob("env/lib/*/site-packages/configs"),
        *tmp_path.glob("env/lib/*/site-packages/data"),
    ]
    for demo, metric in (("cl_lstm_demo", "slot_f1"), ("lamal_demo", "score")):
        run("env/bin/lifelong", "train", f"--config={demo}", f"--workdir={demo}")
        assert json.loads((tmp_path / demo / "results.json").read_text())["summary"][metric]["average"] > 70
