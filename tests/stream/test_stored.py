"""Runs and exports that earlier releases stored, made from the tasks of `tests/streams.py`.

Each name ends in its format version. Those with a `predictions.json` learned two tasks, and hold
what their release predicted for `ROWS`.
"""

import json
import tarfile
from pathlib import Path

import pytest

from lifelong_cli import api
from lifelong_jax import report
from tests import streams

ROWS = [row for topic in streams.TOPICS for row in streams.rows(topic, "test")[:7]]
STORED = Path(__file__).with_name("stored")
RUNS = [
    *(f"{name}-1" for name in ("held_out", "real_replay", "mbpa", "routed_two", "cl_lstm_ewc", "lwf")),
    "lamal-2",
    "routed-2",
    "cl_lstm_ewc-2",
]
EXPORTS = ["exported_routed-1", "exported_cl_lstm-1", "exported_routed-2"]


def unpack(name, folder):
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def accuracy(model, topic):
    rows = streams.rows(topic, "test")
    field = "answer" if model.learner.config.system == "lamal" else "intent"
    return sum(
        found[field] == row[field] for found, row in zip(model.predict(rows), rows, strict=True)
    ) / len(rows)


@pytest.mark.parametrize("name", ["lamal", "cl_lstm", "routed"])
def test_a_stored_run_opens_predicts_and_learns(name, setup, tasks, tmp_path):
    stored = api.load(unpack(f"{name}-1", tmp_path), devices=1)
    assert stored.results["scores"][setup.metric] == [[100]]
    assert accuracy(stored, "rooms") == 1
    assert stored.learner.config.allow_forgetting == (name == "cl_lstm")
    grown = api.learn(tmp_path, tasks[1], devices=1)
    assert min(accuracy(grown, "rooms"), accuracy(grown, "cities")) > 0.9


@pytest.mark.parametrize("name", RUNS + EXPORTS)
def test_a_stored_model_predicts_as_it_did(name, tasks, tmp_path):
    expected = json.loads((unpack(name, tmp_path) / "predictions.json").read_text())
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    found = api.load(tmp_path, devices=1).predict(ROWS)[:14]  # The rest is of no learned task.
    for row, one in zip(ROWS, found, strict=False):
        for slot in one.get("slots", ()):
            assert " ".join(row["tokens"])[slot.pop("start_char") : slot.pop("end_char")] == slot["text"]
    assert found == expected[:14]
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before
    if name in RUNS:
        # In version 1, it was a raw score.
        assert ("forward transfer" in report.write([tmp_path], tmp_path)) == name.endswith("-2")
        grown = api.learn(tmp_path, tasks[2], devices=1)
        assert min(accuracy(grown, "rooms"), accuracy(grown, "gadgets")) > 0.7
        written = json.loads((tmp_path / "config.json").read_text())
        assert (written["format_version"], [one["task_id"] for one in written["history"]]) == (2, [1, 2, 3])
        assert api.load(tmp_path, devices=1).predict(ROWS) == grown.predict(ROWS)


@pytest.mark.parametrize("name", ["sums", "adapters"])
@pytest.mark.usefixtures("no_reports")
def test_a_stored_run_of_parts_and_its_export_predict_as_they_did(name, tasks, tmp_path):
    expected = json.loads(
        (unpack(f"{name}-2", tmp_path) / "predictions.json").read_text(),
        parse_float=lambda text: pytest.approx(float(text), abs=1e-3),
    )
    settings = {"devices": 1} | ({"model": str(tmp_path / "base")} if name == "adapters" else {})
    assert api.load(tmp_path / "export", devices=1).predict(ROWS[:14]) == expected
    assert api.load(tmp_path / "run", **settings).predict(ROWS[:14]) == expected
    grown = api.learn(tmp_path / "run", tasks[2], **settings)
    assert min(accuracy(grown, topic) for topic in streams.TOPICS) > 0.7


@pytest.mark.parametrize("name", ["routed"])
def test_a_stored_routed_run_keeps_its_router_words_and_splits(setup, tasks, tmp_path):
    run = unpack("routed_two-1", tmp_path / "run")
    setup.train(run, tasks[:2])  # Its own command still finds it finished.
    file = streams.write_rows(tmp_path / "gadgets.jsonl", streams.rows("gadgets", "train"))
    model = api.learn(run, file, devices=1)
    assert model.saved.data[2]["sizes"] == {"train": 56, "valid": 7, "test": 7}
    (found,) = model.predict(["is was and radio!"])
    assert (found["tokens"][-1], found["task"], found["intent"]) == ("radio!", "gadgets", "radio")
    assert "ranking" not in found


@pytest.mark.parametrize("name", ["lamal"])
def test_a_stored_run_keeps_its_splits_and_loses_its_generated_text(setup, tasks, tmp_path):
    run = unpack("held_out-1", tmp_path / "run")
    files = [
        str(streams.write_rows(tmp_path / f"{topic}.jsonl", streams.rows(topic, "train")))
        for topic in streams.TOPICS
    ]
    resumed = setup.train(run, files[:2], model="gpt2")
    assert [task["sizes"] for task in resumed.saved.data] == [{"train": 56, "valid": 7, "test": 7}] * 2
    assert [found["rows"] for found in resumed.evaluate().values()] == [7, 7]
    assert api.learn(run, files[1], devices=1).saved.learned == ["rooms", "cities"]

    assert list(run.glob("replay/*.jsonl"))
    assert api.learn(run, files[2], devices=1).saved.data[2]["sizes"] == {"train": 63, "valid": 0, "test": 7}
    assert not list(run.glob("replay/*.jsonl"))


@pytest.mark.parametrize("name", ["cl_lstm"])
def test_a_stored_run_resumes_within_a_stage(setup, tasks, tmp_path, caplog):
    with caplog.at_level("INFO", "lifelong_jax"):
        model = setup.train(unpack("interrupted-1", tmp_path), tasks[:2])
    assert "Resuming within cities" in caplog.text
    assert min(accuracy(model, "rooms"), accuracy(model, "cities")) > 0.9
