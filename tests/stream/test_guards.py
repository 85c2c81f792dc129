"""What must stop a run with a message, and leave the last good checkpoint whole."""

import errno
import json
import re
import shutil
import signal
import subprocess
import sys

import chex
import jax
import pytest

from lifelong_cli import api
from lifelong_cli.main import main
from lifelong_jax.storage.run_folder import RunFolder
from lifelong_jax.training import hosts
from tests import streams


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


@pytest.mark.parametrize("name", ["cl_lstm"])
def test_an_abandoned_tasks_replay_is_discarded(run, tasks):
    kept, stale = ["replay/counts/02-cities.jsonl"], ["replay/03-other.jsonl", "replay/counts/03-other.jsonl"]
    for name in kept + stale:
        RunFolder(run).write_rows(name, [])
    api.learn(run, tasks[2], devices=1)
    assert [file.relative_to(run).as_posix() for file in run.glob("replay/**/*.jsonl")] == kept


@pytest.mark.parametrize("name", ["lamal"])
def test_a_replay_without_a_valid_sample_stops_and_its_advice_works(setup, tasks, tmp_path, refusal):
    flags = setup.flags(tmp_path, tasks[:2], learning_rate=1e-9, top_k=1, epochs=1, min_updates=0)
    message = refusal(flags)
    assert "pseudo samples of rooms was valid" in message and "add --config.allow_forgetting" in message
    assert api.load(tmp_path).results["stages"] == ["rooms"]
    assert main([*flags, "--config.allow_forgetting"]) == 0


@pytest.mark.parametrize("name", ["cl_lstm"])
def test_a_run_with_nothing_saved_takes_other_settings(setup, tasks, tmp_path, refusal):
    assert "a lower learning_rate" in refusal(setup.flags(tmp_path, tasks[:1], learning_rate=3e38))
    assert main(setup.flags(tmp_path, tasks[:1])) == 0


@pytest.mark.parametrize(
    "error",
    [MemoryError(), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")],
    ids=["host", "device"],
)
@pytest.mark.parametrize("name", ["lamal"])
def test_running_out_of_memory_gives_advice_that_works(error, setup, run, tasks, refusal, monkeypatch):
    def fail(*arguments):
        raise error

    shutil.rmtree(run / "checkpoints/stages/2")
    with monkeypatch.context() as patch:
        patch.setattr("lifelong_jax.training.dispatch.Dispatcher.run", fail)
        assert re.search("Out of memory.*--config.activation_gb", refusal(setup.flags(run, tasks[:2])))
        patch.setattr("lamal_jax.decoding.decoder.Decoder.generate", lambda *a, **k: fail())
        assert "Out of memory" in refusal(["evaluate", f"--workdir={run}"])
    if isinstance(error, MemoryError):
        assert main(setup.flags(run, tasks[:2], activation_gb=0.25, precision="bfloat16")) == 0
        assert api.load(run, precision="float32").evaluate()["rooms"]["score"] > 90


@pytest.mark.parametrize(
    "command",
    [
        "train --config=cl_lstm_demo --workdir=gs://bucket/run",
        "sweep --config=cl_lstm_demo --workdir=s3://bucket",
        "learn --task=demo_bank --workdir=gs://bucket/run",
        "export --workdir=run --output=hf://me/model",
        "report run --output=gs://bucket/report",
    ],
)
@pytest.mark.parametrize("name", ["cl_lstm"])
def test_an_address_does_not_become_a_local_folder(command, run, refusal, monkeypatch):
    monkeypatch.chdir(run.parent)
    assert ":// addresses cannot be" in refusal(command.split())
    assert [path.name for path in run.parent.iterdir()] == ["run"]


@pytest.mark.parametrize("name", ["cl_lstm"])
def test_a_tilde_is_the_home_folder(run, monkeypatch):
    monkeypatch.setenv("HOME", str(run.parent))
    assert main(["export", "--workdir=~/run", "--output=~/tagger"]) == 0
    assert (run.parent / "tagger/tagger.json").is_file()


@pytest.mark.parametrize("name", ["cl_lstm"])
def test_learning_leaves_a_users_files_in_the_run_folder(run, tasks):
    mine = [run / "report.html", run / "tensorboard/notes.txt"]
    for file in mine:
        file.write_text("mine")
    api.learn(run, tasks[2], devices=1)
    assert [file.read_text() for file in mine] == ["mine"] * 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("name", ["cl_lstm"])
def test_a_killed_export_leaves_nothing_behind(number, run):
    code = (
        "import os, sys, cl_lstm_jax.export, lifelong_cli.main;"
        f"cl_lstm_jax.export.write = lambda *arguments: os.kill(os.getpid(), {number:d}) or input();"
        "sys.exit(lifelong_cli.main.main())"
    )
    flags = ["export", f"--workdir={run}", f"--output={run.parent / 'tagger'}"]
    assert subprocess.run([sys.executable, "-c", code, *flags], input=b"").returncode in (
        -number,
        128 + number,
    )
    assert len(list(run.parent.iterdir())) == (1 if number == signal.SIGTERM else 2)
    assert main(flags) == 0
    assert sorted(path.name for path in run.parent.iterdir()) == ["run", "tagger"]


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("UNKNOWN: Gloo all-reduce failed: Connection closed by peer", "Another host stopped answering"),
        ("INTERNAL: NCCL operation ncclAllReduce failed: unhandled cuda error", "between the devices failed"),
    ],
)
def test_a_failed_collective_keeps_its_cause(cause, message):
    explained = str(hosts.explain(jax.errors.JaxRuntimeError(cause)))
    assert message in explained and cause in explained
    assert hosts.explain(KeyError("optimization_barrier")) is None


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
