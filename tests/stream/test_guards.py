"""What must stop a run with a message, and leave the last good checkpoint whole."""

import errno
import json
import shutil

import chex
import pytest

from lifelong_cli import api
from lifelong_cli.main import main
from lifelong_jax.run_folder import RunFolder
from tests import streams


@pytest.fixture
def refusal(capsys):
    def refused(arguments):
        capsys.readouterr()
        assert main(arguments) == 1
        last = capsys.readouterr().err.splitlines()[-1]
        assert last.startswith("error: ")
        return last

    return refused


def test_other_settings_or_data_are_named(setup, run, tasks, tmp_path, refusal):
    assert "seed was 0, now 5" in refusal(setup.flags(run, tasks[:2], seed=5))
    copies = streams.write_tasks(tmp_path / "copies")
    assert main(setup.flags(run, copies[:2])) == 0
    streams.write_rows(tmp_path / "copies/cities/train.jsonl", streams.rows("cities", "train")[1:])
    assert "the train rows of cities changed" in refusal(setup.flags(run, copies[:2]))


def test_a_folder_that_is_not_a_run(setup, tasks, tmp_path, refusal):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not empty and is not a run" in refusal(setup.flags(tmp_path, tasks))
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_two_runs_on_one_folder(setup, run, tasks, refusal):
    with RunFolder(run).locked():
        assert "Another run is using" in refusal(setup.flags(run, tasks[:2]))


def test_a_newer_format(run, refusal):
    content = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(content | {"format_version": 99}))
    assert "format version 99" in refusal(["evaluate", f"--workdir={run}"])


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        # As TensorStore, which writes Orbax's arrays, reports it.
        ValueError("RESOURCE_EXHAUSTED: Failed writing [OS error 28: ENOSPC No space left on device]"),
    ],
)
@pytest.mark.parametrize("name", ["cl_lstm"])
def test_a_full_disk(name, error, run, tasks, finished, refusal, monkeypatch):
    async def fail(*arguments, **options):
        raise error

    monkeypatch.setattr("orbax.checkpoint.PyTreeCheckpointHandler.async_save", fail)
    assert "disk is full" in refusal(
        ["learn", f"--workdir={run}", f"--task={tasks[2]}", "--config.devices=1"]
    )
    chex.assert_trees_all_equal(streams.arrays(run), streams.arrays(finished(name, 2)))


@pytest.mark.parametrize("damage", ["flipped", "cut", "missing"])
def test_a_damaged_checkpoint_falls_back_and_is_trained_again(
    damage, name, setup, run, tasks, finished, caplog
):
    files = [file for file in (run / "checkpoints/stages/2/arrays").rglob("*") if file.is_file()]
    largest = max(files, key=lambda file: file.stat().st_size)
    content = largest.read_bytes()
    if damage == "missing":
        shutil.rmtree(run / "checkpoints/stages/2/arrays")
    elif damage == "cut":
        largest.write_bytes(content[: len(content) // 2])
    else:
        largest.write_bytes(bytes(byte ^ (index % 97 == 50) for index, byte in enumerate(content)))
    assert api.load(run).results["stages"] == ["rooms"]
    assert "is damaged" in caplog.text
    if damage == "cut":
        setup.train(run, tasks[:2])
        chex.assert_trees_all_equal(streams.arrays(run), streams.arrays(finished(name, 2)))
        assert (run / "metrics.jsonl").read_text() == (finished(name, 2) / "metrics.jsonl").read_text()


@pytest.mark.parametrize("name", ["cl_lstm"])
def test_an_abandoned_tasks_replay_is_discarded(run, tasks):
    kept, stale = ["replay/02-cities.jsonl"], ["replay/03-other.jsonl", "replay/counts/03-other.jsonl"]
    for name in kept + stale:
        RunFolder(run).write_rows(name, [])
    api.learn(run, tasks[2], devices=1)
    assert [file.relative_to(run).as_posix() for file in run.glob("replay/**/*.jsonl")] == kept


@pytest.mark.parametrize("name", ["lamal"])
def test_a_replay_without_a_valid_sample(setup, tasks, tmp_path, refusal):
    message = refusal(setup.flags(tmp_path, tasks[:2], learning_rate=1e-9, top_k=1))
    assert "pseudo samples of rooms was valid" in message
    assert api.load(tmp_path).results["stages"] == ["rooms"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config=lamal_dmeo", "Did you mean 'lamal_demo'?"),
        ("--config=lamal_demo --config.gama=1", "Did you mean 'gamma'?"),
        ("--config=lamal_demo --config.method=lamol", "Did you mean 'lamal'?"),
        ("--config=lamal_demo --config.tasks=squda", "Did you mean 'squad'?"),
        ("--config=lamal_demo --config.gamma=-1", "gamma must be at least 0"),
        ("--config=lamal_demo --config.gamma=nan", "gamma must be at least 0"),
        ("--config=cl_lstm_demo --config.epochs=two", "epochs must be a whole number"),
        ("--config=cl_lstm_demo --config.dropout=1", "below 1"),
        ("--config=cl_lstm_demo --config.devices=99", "can be seen"),
        ("--config=cl_lstm", "No tasks"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(flags, message, tmp_path, refusal):
    assert message in refusal(["train", *flags.split(), f"--workdir={tmp_path / 'run'}"])
    assert not (tmp_path / "run").exists()


def test_an_unknown_model(tmp_path, refusal, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    flags = ["train", "--config=lamal_demo", "--config.model=distilbert/distilgtp2", f"--workdir={tmp_path}"]
    assert "Did you mean 'distilbert/distilgpt2'?" in refusal(flags)
