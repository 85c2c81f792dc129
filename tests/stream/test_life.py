"""A model's whole life: train, delete the data, move, learn, predict, export."""

import itertools
import json
import re
import shutil
import threading
from pathlib import Path

import chex
import pytest

from lifelong_cli import api
from lifelong_cli.main import main
from lifelong_jax.errors import UserError
from lifelong_jax.learner import Stage
from lifelong_jax.storage import checkpoints
from lifelong_jax.task import SPLITS
from tests import streams

EVERY = pytest.mark.parametrize("name", ["lamal", "cl_lstm", "routed"])
TEST_ROWS = [row for topic in streams.TOPICS for row in streams.rows(topic, "test")]


@EVERY
def test_the_story(name, setup, finished, tmp_path, capsys):
    tasks = streams.write_tasks(tmp_path / "data")
    assert main(setup.flags(tmp_path / "first", tasks[:2])) == 0
    assert "after cities" in capsys.readouterr().out
    shutil.rmtree(tasks[0])
    Path(tasks[1], "train.jsonl").unlink()
    Path(tasks[1], "valid.jsonl").unlink()
    moved = (tmp_path / "first").rename(tmp_path / "moved")

    assert main(["learn", f"--workdir={moved}", f"--task={tasks[2]}", "--config.devices=1"]) == 0
    chex.assert_trees_all_equal(streams.arrays(moved), streams.arrays(finished(name, 3)))
    last = json.loads((moved / "results.json").read_text())["scores"][setup.metric][-1]
    assert last == [None, *api.load(finished(name, 3)).results["scores"][setup.metric][-1][1:]]
    assert (moved / "report.html").stat().st_size > 10_000

    inputs = streams.write_rows(tmp_path / "inputs.jsonl", TEST_ROWS)
    capsys.readouterr()
    assert main(["predict", f"--workdir={moved}", f"--input={inputs}", "--batch_size=50"]) == 0
    predictions = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    right = [
        found[setup.field] == row[setup.field] for found, row in zip(predictions, TEST_ROWS, strict=True)
    ]
    assert sum(right) > 0.9 * len(right)

    exported = tmp_path / "exported"
    assert main(["export", f"--workdir={moved}", f"--output={exported}"]) == 0
    if name == "lamal":
        assert (exported / "model.safetensors").is_file()
        names = json.loads((exported / "tokenizer_config.json").read_text())["model_input_names"]
        assert names == ["input_ids", "attention_mask"]
    else:
        assert api.load(exported).predict(TEST_ROWS) == predictions
        assert sentences_in(exported) == []


def sentences_in(folder):
    stored = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    return [
        row["context"]
        for topic in streams.TOPICS
        for row in streams.rows(topic, "train")
        if row["context"].encode() in stored
        or json.dumps(row["tokens"]).encode() in stored.replace(b"\\", b"")
    ]


@pytest.mark.parametrize(("name", "stored"), [("lamal", 0), ("routed", 0), ("cl_lstm", 30)])
def test_only_exemplars_leave_training_rows_in_the_run_folder(name, stored, finished):
    assert len(sentences_in(finished(name, 3))) == stored


@pytest.mark.parametrize("name", ["lamal"])
def test_no_file_holds_generated_text_even_within_a_stage(setup, tasks, tmp_path, monkeypatch):
    written, save = [], checkpoints.save

    def spy(folder, snapshot):
        written.append((folder.name, snapshot))
        save(folder, snapshot)

    monkeypatch.setattr(checkpoints, "save", spy)
    model = setup.train(tmp_path, tasks[:2], checkpoint_minutes=0.005, keep_samples=True)
    within = [snapshot for folder, snapshot in written if folder.startswith("progress-2")]
    assert within and all(one.record.keys() == {"progress", "log_lines"} for one in within)
    assert all(one.arrays.keys() == {"trainer"} for one in within)
    assert {kind.__name__ for kind in model.state.records} <= {"Base", "Description", "Profiles", "Frozen"}
    assert json.loads((tmp_path / "replay/counts/02-cities.jsonl").read_text())["kept"] > 0
    readable = [
        file
        for file in tmp_path.rglob("*")
        if file.is_file() and not {"checkpoints", "parts"} & {*file.parts}
    ]
    assert [file for file in readable if re.search(b"kitchen|garage", file.read_bytes())] == []


def test_replay_keeps_what_fine_tuning_forgets(name, setup, finished):
    plain = {"method": "finetune"} | ({"exemplars": 0} if name == "cl_lstm" else {})
    kept, lost = (api.load(folder).results for folder in (finished(name, 2), finished(name, 2, **plain)))
    assert kept["scores"][setup.metric][1][0] > 90
    assert lost["scores"][setup.metric][0][0] > 90
    assert lost["scores"][setup.metric][1][0] < 50


def test_a_failed_learn_leaves_the_earlier_model(name, run, tasks, finished):
    with pytest.raises(UserError, match="diverged"):
        api.learn(run, tasks[2], learning_rate=3e38, devices=1)
    chex.assert_trees_all_equal(streams.arrays(run), streams.arrays(finished(name, 2)))
    assert json.loads((run / "results.json").read_text())["tasks"] == ["rooms", "cities"]
    api.learn(run, tasks[2], devices=1)
    chex.assert_trees_all_equal(streams.arrays(run), streams.arrays(finished(name, 3)))
    assert streams.losses(run) == streams.losses(finished(name, 3))


def test_learning_the_last_task_again_does_nothing(run, tasks):
    assert api.learn(run, tasks[1]).results["tasks"] == ["rooms", "cities"]


def test_evaluate_repeats_the_last_row_and_takes_a_new_task(setup, run, tasks):
    model = api.load(run)
    scores = [found[setup.metric] for found in model.evaluate().values()]
    assert scores == model.results["scores"][setup.metric][-1]
    assert model.evaluate(tasks[2])["gadgets"][setup.metric] == 0
    whole = model.evaluate(Path(tasks[2], "train.jsonl"))["train"]
    assert (whole["rows"], whole["intervals"][setup.metric]) == (70, [0, pytest.approx(6.4, abs=0.01)])


def test_forward_transfer_is_measured_from_the_untrained_model(name, setup, finished, tasks):
    model = api.load(finished(name, 2), devices=1)
    learner, loaded = (
        model.learner,
        [model.system.load_task(task, model.learner.config, SPLITS) for task in tasks],
    )
    untrained = learner.prepare(learner.initial(), Stage(0, loaded[:1], seed=0))
    start = learner.evaluate(untrained, loaded[1], "test")[setup.metric].score
    assert model.results["untrained"][setup.metric] == [None, start]
    before = model.results["scores"][setup.metric][0][1]
    assert model.results["summary"][setup.metric]["forward_transfer"] == before - start


@pytest.mark.parametrize("name", ["cl_lstm"])
def test_each_line_is_answered_before_the_next_is_written_and_before_a_broken_one(run):
    with streams.start("predict", f"--workdir={run}", devices=1, stdin=-1) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        for text in ("Turn Put Keep kitchen", "Anna Leo Emma Paris"):
            print(json.dumps({"text": text}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["intent"] == text.split()[-1]
        output, errors = process.communicate('{"text": "a"}\n{"text": \n{"text": "b"}\n')
        watchdog.cancel()
    assert (process.returncode, json.loads(output)["tokens"]) == (1, ["a"])
    assert "standard input, line 4: invalid JSON" in errors


def test_standard_input_gets_one_line_for_each_line(name, run):
    lines = ["Turn  Put Keep kitchen", "", "Zürich\u2028東京"]
    process = streams.start("predict", f"--workdir={run}", devices=1, stdin=-1)
    found = [json.loads(line) for line in streams.finish(process, "\n".join(lines)).splitlines()]
    assert found == api.load(run, devices=1).predict(lines)
    assert len(found) == 3
    if name == "cl_lstm":
        assert found[0]["slots"] == [
            {"label": "rooms", "text": "kitchen", "value": "kitchen", "start": 3, "end": 4}
            | {"start_char": 15, "end_char": 22}
        ]
        assert found[1] == {"tokens": [], "tags": [], "slots": [], "intent": None}


def test_routed_names_the_task(finished):
    found = api.load(finished("routed", 3)).predict(TEST_ROWS)
    assert [one["task"] for one in found] == [topic for topic in streams.TOPICS for _ in range(21)]
    assert all(0.9 < one["confidence"] <= 1 for one in found)


def test_sample_shows_a_tasks_own_words(finished):
    samples = api.load(finished("lamal", 3)).sample("cities", count=5)
    assert len(samples) == 5
    assert all(sample["answer"] in ("Paris", "Tokyo") for sample in samples)


@pytest.mark.parametrize("name", ["routed"])
def test_twenty_tasks_one_after_another(setup, tmp_path):
    def renamed(number, split):
        return [
            {"tokens": [f"{word}{number}" for word in row["tokens"]], "intent": f"{row['intent']}{number}"}
            for row in streams.rows("rooms", split)
        ]

    for number, split in itertools.product(range(20), ("train", "test")):
        streams.write_rows(tmp_path / str(number) / f"{split}.jsonl", renamed(number, split))
    folders = [str(tmp_path / str(number)) for number in range(20)]
    setup.train(tmp_path / "run", folders[:19], subwords=False, epochs=1, learning_rate=0.05)
    last = api.learn(tmp_path / "run", folders[19], devices=1).results["scores"]["intent_accuracy"][-1]
    assert last == [100] * 20


def test_pytorch_gives_the_exported_models_answers(finished, tmp_path):
    pytest.importorskip("torch")
    model = api.load(finished("lamal", 3))
    model.export(tmp_path / "model")
    card = (tmp_path / "model/README.md").read_text()
    exec(card.split("```python")[1].split("```")[0], names := {})
    rows = [*TEST_ROWS[::6], {"context": "__ans__ <|endoftext|> é", "question": ""}]
    rows.append({"context": "Anna " * 400 + "Paris", "question": "Where?"})
    answers = [names["answer"](tmp_path / "model", row["context"], row["question"]) for row in rows]
    assert answers == [found["answer"] for found in model.predict(rows)]
