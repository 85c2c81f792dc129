"""A damaged run folder never costs a task in silence, and what its message advises works."""

import gc
import re
import shutil
from pathlib import Path

import chex
import pytest

from lifelong_cli import api
from lifelong_cli.main import main
from tests import streams


@pytest.fixture
def name():
    return "cl_lstm"


def spoil(checkpoint, damage):
    largest = max(checkpoint.glob("arrays/d/*"), key=lambda file: file.stat().st_size)
    content = largest.read_bytes()
    if damage == "removed":
        shutil.rmtree(checkpoint)
    elif damage == "missing":
        largest.unlink()
    elif damage == "cut":
        largest.write_bytes(content[: len(content) // 2])
    else:
        largest.write_bytes(bytes(byte ^ (index % 97 == 50) for index, byte in enumerate(content)))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


@pytest.mark.parametrize("damage", ["flipped", "cut", "missing", "removed"])
def test_no_command_goes_on_from_the_checkpoint_before(damage, run, tasks, refusal):
    spoil(run / "checkpoints/stages/2", damage)
    before = contents(run.parent)
    for command in (
        f"learn --task={tasks[2]}",
        f"export --output={run.parent / 'out'}",
        "evaluate",
        "predict",
    ):
        message = refusal([*command.split(), f"--workdir={run}"])
        assert ("of cities is missing" if damage == "removed" else "stages/2, is damaged") in message
    assert contents(run.parent) == before


@pytest.mark.parametrize("damaged", [["2"], ["1", "2"]])
def test_train_learns_a_damaged_stage_again(damaged, name, setup, run, tasks, finished):
    for number in damaged:
        spoil(run / "checkpoints/stages" / number, "cut")
    setup.train(run, tasks[:2])
    chex.assert_trees_all_equal(streams.arrays(run), streams.arrays(finished(name, 2)))
    assert (run / "metrics.jsonl").read_text() == (finished(name, 2) / "metrics.jsonl").read_text()


@pytest.mark.parametrize("config_is_behind", [False, True])
def test_train_does_not_fall_back_past_a_task_that_it_will_not_learn(
    config_is_behind, setup, run, tasks, refusal
):
    config = (run / "config.json").read_text()
    api.learn(run, tasks[2], devices=1)
    spoil(run / "checkpoints/stages/3", "cut")
    if config_is_behind:  # As after a kill between the checkpoint and the files that are written from it.
        (run / "config.json").write_text(config)
    assert ("is damaged" if config_is_behind else "tasks was") in refusal(setup.flags(run, tasks[:2]))


@pytest.mark.parametrize("rows_are_gone", [False, True])
def test_giving_up_a_damaged_task_as_advised(rows_are_gone, name, setup, finished, tmp_path, refusal):
    tasks, run = streams.write_tasks(tmp_path / "data"), tmp_path / "run"
    setup.train(run, tasks[:2])
    shutil.rmtree(tasks[0])
    spoil(run / "checkpoints/stages/2", "cut")
    learn = ["learn", f"--workdir={run}", "--config.devices=1"]
    folder, file = re.search(r"delete (.*) and (.*)\.$", refusal([*learn, f"--task={tasks[2]}"])).groups()
    shutil.rmtree(folder)
    Path(file).unlink()
    if rows_are_gone:
        shutil.rmtree(tasks[1])
    else:
        assert f"learn --task={tasks[1]}" in refusal([*learn, f"--task={tasks[2]}"])
        assert main([*learn, f"--task={tasks[1]}"]) == 0
        chex.assert_trees_all_equal(streams.arrays(run), streams.arrays(finished(name, 2)))
    assert main([*learn, f"--task={tasks[2]}"]) == 0
    assert api.load(run).results["tasks"] == ["rooms", *(() if rows_are_gone else ["cities"]), "gadgets"]


@pytest.mark.parametrize("file", ["metrics.jsonl", "results.json", "config.json"])
def test_a_damaged_file_that_the_model_does_not_need_stops_nothing(file, name, run, tasks, finished):
    (run / file).write_bytes(b'{"kind"\n\x00\xff\n7\n{"stage": 0}\n' + (run / file).read_bytes()[40:])
    assert (
        api.learn(run, tasks[2], devices=1).results["scores"]["slot_f1"][-1]
        == (api.load(finished(name, 3)).results["scores"]["slot_f1"][-1])
    )
    assert streams.losses(run)[-5:] == streams.losses(finished(name, 3))[-5:]
    assert "gadgets" in (run / "report.html").read_text()


@pytest.mark.parametrize("name", ["lamal"])
def test_a_failed_read_leaves_no_read_running(run, capfd):
    spoil(run / "checkpoints/stages/2", "missing")
    for _ in range(5):
        with pytest.raises(api.UserError, match="is damaged"):
            api.load(run)
        gc.collect()
    assert "Event loop" not in capfd.readouterr().err
