"""Task ids, parts that are written once, and streams too long for a whole score matrix."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX.proto.event_pb2 import Event

from lifelong_cli import api
from lifelong_jax.storage import checkpoints
from lifelong_jax.stream.schedule import scored_after


def parts(run):
    return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in (run / "parts").iterdir()}


def newest(run):
    return checkpoints.read(
        run / "checkpoints/stages" / str(checkpoints.numbers(run / "checkpoints/stages")[0])
    )


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("routed", ["task-3-expert", "task-3-statistics"]),
        ("lamal", ["task-3-profile"]),
        ("cl_lstm", ["module-2", "task-3-exemplars", "words-2"]),
    ],
)
def test_learn_writes_only_the_new_tasks_parts(added, run, tasks):
    before = parts(run)
    stale = run / "parts" / f"task-3-expert.{'0' * 16}.safetensors"  # As a kill before the checkpoint leaves.
    stale.touch()
    api.learn(run, tasks[2], devices=1)
    after = parts(run)
    assert before.items() <= after.items()
    assert sorted(name.split(".")[0] for name in after.keys() - before.keys()) == added


def test_a_checkpoint_holds_no_frozen_weight(finished):
    stored, whole = (
        newest(finished("cl_lstm", 3)).arrays["named"]["params"],
        api.load(finished("cl_lstm", 3)).state.params,
    )
    assert list(stored["network"]["forward"]) == ["module_2"] and len(whole["network"]["forward"]) == 3
    assert len(stored["embedding"]) < len(whole["embedding"]) / 2
    assert "named" not in newest(finished("routed", 3)).arrays


@pytest.mark.parametrize("name", ["routed"])
def test_a_damaged_part_is_named_and_train_writes_it_again(setup, run, tasks, refusal):
    (part,) = run.glob("parts/task-2-expert*")
    content = part.read_bytes()
    part.write_bytes(content[:-9])
    assert f"{part} has the wrong checksum" in refusal(["evaluate", f"--workdir={run}"])
    setup.train(run, tasks[:2])
    assert part.read_bytes() == content


@pytest.mark.parametrize("name", ["routed"])
def test_an_id_is_never_given_twice(run, tasks):
    api.learn(run, tasks[2], devices=1)
    shutil.rmtree(run / "checkpoints/stages/3")
    (run / "results.json").unlink()
    api.learn(run, tasks[2], devices=1)
    written = json.loads((run / "config.json").read_text())
    assert [task["id"] for task in written["data"]] == [1, 2, 4]
    history = [(one["event"], one["task_id"], one["task"]) for one in written["history"]]
    assert history == [("learned", 1, "rooms"), ("learned", 2, "cities"), ("learned", 4, "gadgets")]


def test_tensorboard_has_each_logged_line_once(finished):
    run, steps = finished("routed", 3), []
    for file in sorted((run / "tensorboard").iterdir()):
        content = file.read_bytes()
        while content:  # A TFRecord: its length and a checksum, then its bytes and a checksum.
            end = 12 + int.from_bytes(content[:8], "little")
            event, content = Event.FromString(content[12:end]), content[end + 4 :]
            steps += [event.step] if event.summary.value else []
    assert steps == [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_text().splitlines()]


@given(st.integers(1, 400))
def test_the_schedule_is_whole_when_short_and_linear_when_long(stages):
    scored = [scored_after(stage, stages, 0) for stage in range(stages)]
    assert scored[-1] == range(stages)
    assert all(stage in scored[stage] and stage in scored[stage - 1] for stage in range(stages))
    assert sum(map(len, scored)) == stages**2 if stages <= 20 else sum(map(len, scored)) < 9 * stages
    assert scored_after(0, stages, 1) == range(stages)


@pytest.mark.parametrize("name", ["routed"])
def test_train_follows_the_schedule(setup, tasks, tmp_path):
    matrix = setup.train(tmp_path, tasks, score_every=5).results["scores"]["slot_f1"]
    assert [[score is not None for score in row] for row in matrix] == [[1, 1, 0], [0, 1, 1], [1, 1, 1]]
