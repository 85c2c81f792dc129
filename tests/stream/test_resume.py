"""Killed runs. LIFELONG_TEST_KILLS=20 tries more moments."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import chex
import pytest

from lamal_jax.decoding.decoder import Decoder
from lifelong_cli import api
from lifelong_jax.storage import checkpoints
from tests import streams

OFTEN = {"checkpoint_minutes": 0.001}


def assert_same_run(folder, expected):
    chex.assert_trees_all_equal(streams.arrays(folder), streams.arrays(expected))
    assert (folder / "metrics.jsonl").read_text() == (expected / "metrics.jsonl").read_text()
    found, wanted = (json.loads((run / "results.json").read_text())["scores"] for run in (folder, expected))
    assert found == wanted
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["stages"]
    assert len(list((folder / "checkpoints/stages").iterdir())) == checkpoints.KEPT


def wait_for(condition, process):
    while not condition() and process.poll() is None:
        time.sleep(0.005)


def logged(workdir):
    file = workdir / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def test_kill_at_random_moments(name, setup, tasks, finished, tmp_path):
    """Each kill follows a random line of the log by a random time, so it may fall in any phase."""
    expected, rng = finished(name, 2), random.Random(0)
    lines = [json.loads(line) for line in (expected / "metrics.jsonl").read_text().splitlines()]
    between_tasks = next(number for number, line in enumerate(lines, 1) if line["kind"] == "scores")
    for trial in range(int(os.environ.get("LIFELONG_TEST_KILLS", 2)) // 2):
        workdir = tmp_path / str(trial)
        for line in sorted([rng.randrange(1, len(lines)), rng.choice([between_tasks, len(lines) - 1])]):
            process = streams.start(*setup.flags(workdir, tasks[:2], **OFTEN), stderr=subprocess.DEVNULL)
            wait_for(lambda: logged(workdir) >= line, process)  # noqa: B023
            time.sleep(rng.random() ** 2 / 2)
            process.kill()
            process.communicate()
            assert process.returncode == -signal.SIGKILL
        setup.train(workdir, tasks[:2])
        assert_same_run(workdir, expected)


def test_sigterm_saves_and_four_devices_resume_on_one(name, setup, tasks, finished, tmp_path, caplog):
    workdir = tmp_path / "run"
    process = streams.start(*setup.flags(workdir, tasks[:1], dropout=0, devices=4))
    wait_for(lambda: (workdir / "metrics.jsonl").exists(), process)
    process.terminate()
    assert "The same command resumes" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    expected = finished(name, 1, dropout=0, devices=4)

    with caplog.at_level("INFO", "lifelong_jax"):
        alone = setup.train(shutil.copytree(workdir, tmp_path / "alone"), tasks[:1], dropout=0, devices=1)
    assert "Resuming within rooms" in caplog.text
    assert alone.results["scores"] == api.load(expected).results["scores"]
    chex.assert_trees_all_close(streams.arrays(tmp_path / "alone"), streams.arrays(expected), atol=5e-3)

    setup.train(workdir, tasks[:1], dropout=0, devices=4)
    chex.assert_trees_all_equal(streams.arrays(workdir), streams.arrays(expected))


@pytest.mark.parametrize("title", ["sampling", "scoring rooms"])
@pytest.mark.parametrize("name", ["lamal"])
def test_a_signal_does_not_wait_for_decoding(title, name, setup, run, tasks, finished, monkeypatch, caplog):
    shutil.rmtree(run / "checkpoints/stages/2")
    generate, waited = Decoder.generate, []

    def signalled(decoder, params, requests, top_k, title=None, wanted=title):
        if title == wanted:
            signal.raise_signal(signal.SIGTERM)
            waited.append(title)
        return generate(decoder, params, requests, top_k, title)

    with (
        monkeypatch.context() as patch,
        pytest.raises(KeyboardInterrupt, match="same command resumes"),
        api.saving_on_signals(),
    ):
        patch.setattr(Decoder, "generate", signalled)
        setup.train(run, tasks[:2])
    assert waited == []
    with caplog.at_level("INFO", "lifelong_jax"):
        setup.train(run, tasks[:2])
    assert ("Resuming within cities" in caplog.text) == (title != "sampling")
    assert_same_run(run, finished(name, 2))
