"""The docs' Python examples and lists of fields, and all that the first release's docs showed."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys

import pytest

from lifelong_cli import api
from lifelong_cli.main import main, parse
from lifelong_cli.systems import find_system
from lifelong_jax.config import override, read_preset
from tests import streams
from tests.streams import ROOT

RELEASED = ROOT / "tests/stream/released"
NAMES = json.loads((RELEASED / "names.json").read_text())


def examples_in(folder):
    return re.findall(r"```python\n(.*?)```", (folder / "python.md").read_text(), re.DOTALL)[:3]


# Today's examples, and those of the first release where they differ.
@pytest.fixture(params=sorted({tuple(examples_in(folder)) for folder in (ROOT / "docs", RELEASED)}))
def examples(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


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


def test_every_released_name_and_command_is_still_taken():
    for system in ("lamal", "cl_lstm"):
        assert {*NAMES[system]["fields"]} <= {*find_system(system).defaults()}
        assert {*NAMES[system]["methods"]} <= {*find_system(system).methods}
    assert all(read_preset(preset).system in NAMES for preset in NAMES["presets"])
    for command in NAMES["commands"]:
        arguments = parse(shlex.split(command))
        if getattr(arguments, "config", "l2.py") != "l2.py":
            override(read_preset(arguments.config), arguments.overrides)


@pytest.mark.parametrize("name", ["lamal"])
def test_a_lamal_method_of_ones_own_mixes_rows_in(setup, tasks, tmp_path, monkeypatch):
    from lamal_jax.methods import METHODS, LamalMethod, with_replay

    def rehearse(learner, state, stage):
        rows = find_system("lamal").load_task(tasks[0], learner.config, ["train"]).train
        return with_replay(state, [(learner.opening(state, 0), learner.model(state).form.encode(rows)[0])])

    monkeypatch.setitem(METHODS, "mine", LamalMethod(prepare=rehearse))
    assert setup.train(tmp_path, tasks[1:2], method="mine").evaluate(tasks[0])["rooms"]["score"] > 90


@pytest.mark.parametrize("name", ["routed"])
def test_a_variant_of_routed_predicts_without_its_file(setup, tasks, tmp_path, monkeypatch):
    rows = streams.rows("rooms", "test")
    with monkeypatch.context() as patch:
        patch.setitem(find_system("cl_lstm").methods, "mine", find_system("cl_lstm").methods["routed"])
        expected = setup.train(tmp_path, tasks[:1], method="mine").predict(rows)
    assert api.load(tmp_path, devices=1).predict(rows) == expected


@pytest.mark.skipif(not shutil.which("curl"), reason="the page calls curl")
def test_the_commands_of_a_year(tmp_path):
    """In a shell, as typed, but with a free port, no download and little training."""
    page = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/a_year.md").read_text(), re.DOTALL))
    small = "--config.encoder=none --config.min_epoch_examples=1000 --config.epochs=1 --config.hidden_size=16"
    with socket.create_server(("127.0.0.1", 0)) as free:
        page = page.replace("8000", str(free.getsockname()[1]))
    page = page.replace("--config=cl_lstm", f"--config=cl_lstm {small}").replace(
        "curl ", "curl --noproxy '*' "
    )
    script = "set -e\n" + page.replace(
        "lifelong ", f"{shlex.quote(sys.executable)} {shlex.quote(str(ROOT / 'run.py'))} "
    )
    done = subprocess.run(
        ["bash", "-c", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"],
        cwd=tmp_path,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert (
        re.search(r"intent +block_card +send_money", done.stdout) and '"intent":"freeze_card"' in done.stdout
    )
    found = api.load(tmp_path / "runs/year").info()
    assert [task["name"] for task in found["tasks"]] == ["demo_trains", "right"] and "send_money" in found[
        "intents"
    ]
