"""`learn` shows what it changed, and does not save a model that has lost a task."""

import shutil

import chex
import pytest

from lifelong_cli import api
from lifelong_cli.main import main
from tests import streams


def contradiction(folder):
    """The sentences of `rooms`, each with a label that it never had."""
    other = {"kitchen": "garage", "garage": "kitchen"}
    for split in ("train", "valid", "test"):
        rows = [
            row | {"answer": "lamp", "intent": other[row["intent"]]} for row in streams.rows("rooms", split)
        ]
        every = [
            row | {"answer": "lamp", "intent": other[row["intent"]]} for row in streams.rows("rooms", "test")
        ]
        streams.write_rows(folder / f"{split}.jsonl", (rows + every) * (3 if split == "train" else 1))
    return folder


def line(output, task):
    return next(line.split() for line in output.splitlines() if line.startswith(f"{task} "))


@pytest.mark.parametrize(("name", "rows_are_gone"), [("lamal", False), ("lamal", True), ("routed", False)])
def test_a_learn_that_loses_a_task_leaves_the_earlier_model(rows_are_gone, name, setup, tmp_path, capsys):
    tasks, run = streams.write_tasks(tmp_path / "data"), tmp_path / "run"
    setup.train(run, tasks[:1], **({"gamma": 0.05} if name == "lamal" else {}))
    if rows_are_gone:
        shutil.rmtree(tasks[0])
    arrays, results = streams.arrays(run), (run / "results.json").read_text()
    learn = ["learn", f"--workdir={run}", f"--task={contradiction(tmp_path / 'wrong')}", "--config.devices=1"]

    assert main(learn) == 1
    output, errors = capsys.readouterr()
    assert "would lose an earlier task: rooms's" in errors
    assert line(output, "rooms")[1:3] == [
        "agreement" if rows_are_gone else "score" if name == "lamal" else "slot_f1",
        "100.00",
    ]
    chex.assert_trees_all_equal(streams.arrays(run), arrays)
    assert (run / "results.json").read_text() == results

    assert main([*learn, "--config.allow_forgetting"]) == 0
    assert api.load(run).saved.learned == ["rooms", "wrong"]
    assert not api.load(run).learner.config.allow_forgetting  # It was meant for one task.


@pytest.mark.parametrize("task_tokens", [True, False])
@pytest.mark.parametrize("name", ["lamal"])
def test_a_sound_learn_shows_each_task_with_or_without_its_rows(task_tokens, setup, tmp_path, capsys):
    tasks, run = streams.write_tasks(tmp_path / "data"), tmp_path / "run"
    setup.train(run, tasks[:1], task_tokens=task_tokens)
    learn = [f"--task={tasks[2]}", "--config.devices=1"]
    assert main(["learn", f"--workdir={shutil.copytree(run, tmp_path / 'copy')}", *learn]) == 0
    output = capsys.readouterr().out
    assert line(output, "rooms")[1:] == ["score", "100.00", "100.00", "81.4", "to", "100.0", "21"]
    assert line(output, "gadgets")[2] == "0.00"
    shutil.rmtree(tasks[0])
    assert main(["learn", f"--workdir={run}", *learn]) == 0
    _, metric, _, agreed, *_, samples = line(capsys.readouterr().out, "rooms")
    assert metric == "agreement" and float(agreed) > 80 and int(samples) > 20


@pytest.mark.parametrize("name", ["lamal"])
def test_a_task_that_cannot_be_checked_counts_as_lost(setup, tmp_path, refusal):
    tasks, run = streams.write_tasks(tmp_path / "data"), tmp_path / "run"
    setup.train(run, tasks[:1], gamma=0, lm_weight=0, epochs=1, min_updates=0)
    shutil.rmtree(tasks[0])
    assert "no samples to check it by" in refusal(
        ["learn", f"--workdir={run}", f"--task={tasks[1]}", "--config.devices=1"]
    )


def test_a_baseline_is_free_to_forget(name, setup, finished, tasks, tmp_path):
    plain = {"method": "finetune"} | ({"exemplars": 0} if name == "cl_lstm" else {})
    run = shutil.copytree(finished(name, 1, **plain), tmp_path / "run")
    first, second = api.learn(run, tasks[1], devices=1).results["scores"][setup.metric]
    assert second[0] < first[0] / 2


@pytest.mark.parametrize("name", ["lamal"])
def test_a_few_rows_do_not_wipe_a_small_first_task(setup, tmp_path):
    for topic, count in (("rooms", 20), ("cities", 8)):
        streams.write_rows(tmp_path / topic / "train.jsonl", streams.rows(topic, "train")[:count])
        streams.write_rows(tmp_path / topic / "test.jsonl", streams.rows(topic, "test"))
    setup.train(tmp_path / "run", [str(tmp_path / "rooms")], epochs=3)
    before, after = api.learn(tmp_path / "run", tmp_path / "cities", devices=1).results["scores"]["score"]
    assert min(before[0], after[0]) > 80
