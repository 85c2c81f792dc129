"""The docs' Python examples, and their lists of fields."""

import re

import pytest

from lifelong_cli import api
from lifelong_cli.main import main
from lifelong_cli.systems import find_system
from tests.streams import ROOT


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)


def test_the_api_example(examples):
    exec(examples[0], names := {})
    assert names["found"]["intent"] == "block_card"
    assert [slot["text"] for slot in names["found"]["slots"]] == ["credit"]


def test_the_new_method_example(examples, tmp_path):
    (tmp_path / "l2.py").write_text(examples[1])
    try:
        flags = ["--config.tasks=demo_trains,demo_bank", "--config.devices=1"]
        assert main(["train", "--config=l2.py", "--workdir=runs/l2", *flags]) == 0
    finally:
        del find_system("cl_lstm").methods["l2"]
    model = api.load("runs/l2", devices=1)
    assert "anchor" in model.state.arrays
    assert model.evaluate()["demo_trains"]["slot_f1"] == model.results["scores"]["slot_f1"][-1][0] > 50
    with pytest.raises(api.UserError, match="Unknown method 'l2'"):  # The folder brings no code with it.
        api.learn("runs/l2", "demo_kitchen")


def test_the_pmap_example(examples):
    exec(examples[2], names := {})
    assert names["losses"][-1] < names["losses"][0] / 5


@pytest.mark.parametrize("system", ["lamal", "cl_lstm"])
def test_every_field_is_documented(system):
    page = (ROOT / "docs/configuration.md").read_text()
    assert [field for field in find_system(system).defaults() if f"`{field}`" not in page] == ["system"]
