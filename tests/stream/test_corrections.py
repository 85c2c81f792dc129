"""`forget`, `learn --replace`, `undo` and `intents`, and what `evaluate` and `info` show."""

import itertools
import json
import random
import shutil

import pandas as pd
import pytest

from lifelong_cli import api
from lifelong_cli.main import main
from lifelong_jax.errors import UserError
from lifelong_jax.storage import checkpoints, parts, run_folder
from tests import streams

SMALL = {"encoder": "none", "devices": 1, "embedding_size": 8, "hidden_size": 8, "batch_size": 8, "epochs": 1}
SMALL |= {"min_epoch_examples": 400, "dropout": 0.1, "learning_rate": 0.03}
TEXTS = [row["context"] for topic in streams.TOPICS for row in streams.rows(topic, "test")[:6]]


def rows(topic, split, slots=True, **relabelled):
    fields = ("tokens", "tags") if slots else ("tokens",)
    return [
        {field: row[field] for field in fields} | {"intent": relabelled.get(row["intent"], row["intent"])}
        for row in streams.rows(topic, split)
    ]


def month(folder, topic, slots=False, **relabelled):
    for split in ("train", "test"):
        streams.write_rows(folder / f"{split}.jsonl", rows(topic, split, slots, **relabelled))
    return str(folder)


def train(workdir, *tasks, **overrides):
    return api.train("cl_lstm", workdir, tasks=tasks, **SMALL | overrides)


def predictions(workdir):
    return api.load(workdir, devices=1).predict(TEXTS)


def intents(model, *texts):
    return [one["intent"] for one in model.predict(texts)]


def holds(folder, *words):
    """The files in which any of these words stands."""
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".png")
    return [file for file in files if any(f"{word}".encode() in file.read_bytes() for word in words)]


@pytest.fixture(scope="module")
def months(tmp_path_factory):
    folder = tmp_path_factory.mktemp("months")
    return {topic: month(folder / topic, topic, slots=topic != "gadgets") for topic in streams.TOPICS}


@pytest.fixture(scope="module")
def trained(months, tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), *months.values()).folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_forgetting_leaves_the_model_and_the_folder_of_a_run_that_never_learned_it(run, months, tmp_path):
    api.intents(run, {"Tokyo": "Kyoto"}, devices=1)
    assert holds(run, "Paris") and holds(run, "Kyoto")
    model, fresh = (
        api.forget(run, "cities", devices=1),
        train(tmp_path / "fresh", months["rooms"], months["gadgets"]),
    )
    assert predictions(run) == fresh.predict(TEXTS)
    assert model.results["scores"]["intent_accuracy"][-1] == fresh.results["scores"]["intent_accuracy"][-1]
    assert not holds(run, "Paris", "Tokyo", "Kyoto", "cities/", "B-cities", months["cities"])
    assert not list(run.glob("parts/task-2-*")) and len(list(run.glob("checkpoints/stages/*"))) == 1
    assert {json.loads(line)["stage"] for line in (run / "metrics.jsonl").read_text().splitlines()} == {0, 2}
    with pytest.raises(UserError, match="nothing to undo: the last step forgot cities"):
        api.undo(run)
    assert [task["id"] for task in api.learn(run, months["cities"], devices=1).info()["tasks"]] == [1, 3, 4]


def test_an_expert_that_inherited_from_a_forgotten_task_is_named_and_still_tags(run, tmp_path, caplog):
    more = [row | {"tokens": ["Now", *row["tokens"][1:]]} for row in rows("rooms", "valid")]
    before = api.learn(run, {"name": "more", "train": more}, devices=1).predict(TEXTS[:6])
    after = api.forget(run, "rooms", devices=1).predict(TEXTS[:6])
    assert "The slot experts of more were trained from one of rooms" in caplog.text
    assert [one["slots"] for one in after] == [one["slots"] for one in before] and before[0]["slots"]


def test_a_corrected_file_is_refused_until_it_replaces_the_wrong_one(tmp_path, capsys):
    wrong = month(tmp_path / "wrong", "rooms", kitchen="garage", garage="kitchen")
    fixed, run = month(tmp_path / "fixed", "rooms"), tmp_path / "run"
    before = train(run, wrong).predict(TEXTS)
    shutil.rmtree(wrong)
    learn = ["learn", f"--workdir={run}", f"--task={fixed}", "--config.devices=1"]
    assert main(learn) == 1 and predictions(run) == before
    assert "fixed contradicts wrong" in (said := capsys.readouterr().err) and "--replace=wrong" in said
    assert main([*learn, "--replace=wrong"]) == main([*learn, "--replace=wrong"]) == 0
    assert intents(api.load(run), "Put Keep Turn kitchen") == ["kitchen"]
    assert api.load(run).info()["undo"]["tasks"] == ["wrong"]
    assert api.undo(shutil.copytree(run, tmp_path / "copy"), devices=1).predict(TEXTS) == before
    assert api.forget(run, "wrong").info()["undo"] is None and not list(run.glob("parts/task-1-*"))


@pytest.mark.usefixtures("no_reports")
def test_other_texts_with_swapped_labels_get_a_warning_and_more_of_the_same_get_none(run, caplog):
    api.learn(run, rows("gadgets", "valid", False), devices=1)
    api.learn(run, rows("gadgets", "train", False), devices=1)
    assert "contradict" not in caplog.text
    api.learn(run, rows("rooms", "test", False, kitchen="garage", garage="kitchen")[:19], devices=1)
    assert "may contradict rooms" in caplog.text


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("no_reports")
def test_any_sequence_of_steps_predicts_as_a_fresh_run_on_the_surviving_tasks(seed, months, tmp_path):
    pool = months | {"more": month(tmp_path / "more", "gadgets", radio="tuner")}
    pool["few"] = str(streams.write_rows(tmp_path / "few.jsonl", rows("rooms", "valid", False)[:3]))
    draw, run, options = random.Random(seed), tmp_path / "run", {"devices": 1, "allow_forgetting": True}
    learned, earlier = [draw.choice(sorted(pool))], None
    train(run, pool[learned[0]])
    for _ in range(7):
        new, old = draw.choice(sorted(pool.keys() - {*learned}) or [None]), draw.choice(learned)
        rest = [name for name in learned if name != old]
        match draw.choice(
            ["learn", "learn", "replace"] * bool(new) + ["forget"] * bool(rest) + ["undo"] * bool(earlier)
        ):
            case "learn":
                api.learn(run, pool[new], **options)
                learned, earlier = [*learned, new], learned
            case "replace":
                api.learn(run, pool[new], replace=old, **options)
                learned, earlier = [*rest, new], learned
            case "forget":
                api.forget(run, old, **options)
                learned, earlier = rest, None
            case "undo":
                api.undo(run, **options)
                learned, earlier = earlier, None
    assert predictions(run) == train(tmp_path / "fresh", *map(pool.get, learned)).predict(TEXTS)
    assert api.load(run).results["tasks"] == learned


class Killed(BaseException):
    pass


@pytest.mark.parametrize("step", ["forget", "replace", "undo", "rename"])
@pytest.mark.usefixtures("no_reports")
def test_a_step_that_dies_at_any_write_leaves_one_model_or_the_other(step, trained, tmp_path, monkeypatch):
    """The writes are the points between which a `kill -9` makes a difference: each is itself atomic."""
    other = month(tmp_path / "other", "gadgets", radio="tuner")
    act = {
        "forget": lambda run: api.forget(run, "cities", devices=1),
        "replace": lambda run: api.learn(run, other, replace="cities", devices=1, allow_forgetting=True),
        "undo": lambda run: api.undo(run, devices=1),
        "rename": lambda run: api.intents(run, {"Paris": "Lyon"}, devices=1),
    }[step]
    before, done = predictions(trained), shutil.copytree(trained, tmp_path / "done")
    after, outcomes = act(done).predict(TEXTS), []
    for number in itertools.count():
        run, calls = shutil.copytree(trained, tmp_path / str(number)), itertools.count()

        def dying(real, calls=calls, number=number):
            def call(*arguments, **options):
                if next(calls) == number:
                    raise Killed
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            writes = (
                (parts, "write_whole"),
                (run_folder, "write_whole"),
                (checkpoints, "save"),
                (shutil, "rmtree"),
            )
            for module, name in (*writes, (parts, "keep_only")):
                patch.setattr(module, name, dying(getattr(module, name)))
            try:
                act(run)
                break
            except Killed:
                outcomes.append([before, after].index(predictions(run)))
        try:
            act(run)
        except UserError as error:
            assert "nothing to undo" in str(error)
        assert predictions(run) == after
        assert {file.name for file in run.glob("parts/*")} == {file.name for file in done.glob("parts/*")}
    assert outcomes == sorted(outcomes) and {*outcomes} == {0, 1}


@pytest.mark.parametrize("name", ["cl_lstm", "lamal"])
@pytest.mark.usefixtures("no_reports")
def test_a_method_with_one_set_of_weights_can_undo_but_not_forget(name, setup, tasks, finished, tmp_path):
    run = shutil.copytree(finished(name, 2), tmp_path / "run")
    before = api.load(run, devices=1).predict(streams.rows("rooms", "test"))
    for refused in (lambda: api.forget(run, "rooms"), lambda: api.learn(run, tasks[2], replace="rooms")):
        with pytest.raises(UserError, match=r"cannot remove one. `undo`"):
            refused()
    api.learn(run, tasks[2], devices=1)
    model = api.undo(run, devices=1)
    assert model.predict(streams.rows("rooms", "test")) == before and model.results["tasks"] == [
        "rooms",
        "cities",
    ]
    assert not list(run.glob("parts/task-3-*")) and not list(run.glob("replay/**/03-*"))


@pytest.mark.usefixtures("no_reports")
def test_renaming_changes_nothing_else_and_files_may_keep_the_old_name(run, tmp_path):
    expected = json.loads(json.dumps(predictions(run)).replace('"Paris"', '"@"'))
    model = api.intents(run, {"Paris": "France"}, devices=1)
    assert (
        json.loads(json.dumps(model.predict(TEXTS)).replace('"France"', '"@"').replace('"Paris"', '"@"'))
        == expected
    )
    assert model.evaluate()["cities"]["intents"]["France"]["recall"] == 100
    model = api.learn(run, [{"text": "Leo Paris", "intent": name} for name in ("Paris", "France")], devices=1)
    assert (
        model.info()["intents"]["France"]
        == sum(row["intent"] == "Paris" for row in rows("cities", "train")) + 2
    )
    model.export(tmp_path / "export")
    assert intents(api.load(tmp_path / "export"), "Anna Leo Sara Paris") == ["France"]
    with pytest.raises(UserError, match="former name of 'France'"):
        api.intents(run, {"lamp": "Paris"})


def test_merged_intents_pool_their_confidence(run):
    (before,) = api.load(run).predict(["Turn Put Keep"])
    (after,) = api.intents(run, {"garage": "kitchen"}, devices=1).predict(["Turn Put Keep"])
    shares = [one["confidence"] for one in before["ranking"] if one["intent"] in ("garage", "kitchen")]
    assert after["intent"] == "kitchen" and after["confidence"] == pytest.approx(sum(shares), abs=2e-4)
    assert sorted(one["intent"] for one in after["ranking"]) == ["Paris", "Tokyo", "kitchen", "lamp", "radio"]


@pytest.mark.parametrize("name", ["routed", "cl_lstm"])
@pytest.mark.usefixtures("no_reports")
def test_a_dropped_intent_is_not_predicted_until_undo(name, finished, tmp_path):
    run = shutil.copytree(finished(name, 2), tmp_path / "run")
    assert main(["intents", f"--workdir={run}", "--drop", "Paris", "--rename", "Tokyo", "Japan"]) == 0
    assert "Japan" in (found := json.dumps([(one["intent"], one.get("ranking")) for one in predictions(run)]))
    assert "Paris" not in found and "Tokyo" not in found
    assert intents(api.undo(run), "Anna Leo Sara Paris") == ["Paris"]


def test_evaluate_counts_each_intent_and_slot_and_writes_the_wrong_rows(run, tmp_path, capsys):
    given = [
        ("Turn Put Keep kitchen", "kitchen"),
        ("Put Turn Keep kitchen", "garage"),
        ("Keep Put Turn garage", "garage"),
    ]
    tags = [["O", "O", "O", "B-rooms"], ["O", "O", "O", "B-rooms"], ["B-rooms", "O", "O", "B-cities"]]
    table = pd.DataFrame(given, columns=["text", "intent"]).assign(tags=tags)
    found = api.load(run).evaluate(table, errors=tmp_path / "errors.jsonl")["rows"]
    assert found["intents"] == {
        "garage": {"precision": 100, "recall": 50, "support": 2},
        "kitchen": {"precision": 50, "recall": 100, "support": 1},
    }
    assert found["slots"]["rooms"] == pytest.approx({"precision": 200 / 3, "recall": 200 / 3, "support": 3})
    assert found["confusions"][0] == {
        "kind": "intents",
        "expected": "garage",
        "predicted": "kitchen",
        "count": 1,
    }
    errors = [json.loads(line) for line in (tmp_path / "errors.jsonl").read_text().splitlines()]
    assert [(one["row"], one["predicted"]["intent"]) for one in errors] == [(2, "kitchen"), (3, "garage")]
    assert all(0.5 < one["confidence"] <= 1 for one in errors)

    evaluate = ["evaluate", f"--workdir={run}", f"--task={tmp_path / 'errors.jsonl'}"]
    assert main([*evaluate, "--no-json"]) == 0 and "Commonest confusions" in capsys.readouterr().out
    assert main([*evaluate, f"--errors={run / 'config.json'}"]) == 1


def test_the_report_names_the_intents_that_the_last_task_made_worse(run):
    api.learn(
        run,
        [row | {"intent": "<b>light"} for row in rows("gadgets", "test", False) if row["intent"] == "lamp"],
        devices=1,
        allow_forgetting=True,
    )
    assert (run / "report/made_worse.csv").read_text().splitlines()[1].startswith('"lamp",100')
    assert "Commonest confusions" in (page := (run / "report.html").read_text()) and "<b>light" not in page


def test_info_shows_tasks_labels_history_and_what_is_stored(run, capsys):
    assert main(["info", f"--workdir={run}", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(task["name"], task["rows"]["train"]) for task in found["tasks"]] == [
        (name, 70) for name in streams.TOPICS
    ]
    assert sum(found["intents"].values()) == 210 and list(found["slots"]) == ["cities", "rooms"]
    assert found["bytes"] == sum(file.stat().st_size for file in run.rglob("*") if file.is_file())
    assert main(["info", f"--workdir={run}"]) == 0
    assert (
        "undo would take back: learned gadgets" in (text := capsys.readouterr().out)
        and "hold no text" in text
    )


class Dataset(list):
    """What we read of a Hugging Face Dataset whose labels are numbers."""

    features = {"label": type("ClassLabel", (), {"names": ["kitchen", "garage"]})}  # noqa: RUF012


@pytest.mark.parametrize("form", ["list", "frame", "dataset"])
def test_rows_in_memory_are_learned_as_their_file_is_and_reach_no_disk(form, tmp_path):
    given = [{"text": " ".join(row["tokens"]), "label": row["intent"]} for row in rows("rooms", "train")]
    expected = train(tmp_path / "file", streams.write_rows(tmp_path / "task-1.jsonl", given)).predict(TEXTS)
    numbered = Dataset(row | {"label": int(row["label"] == "garage")} for row in given)
    model = train(tmp_path / "run", {"list": given, "frame": pd.DataFrame(given), "dataset": numbered}[form])
    assert model.predict(TEXTS) == expected and not holds(tmp_path / "run", given[0]["text"])
    with pytest.raises(UserError, match="The train rows of rows, row 2: no tokens"):
        api.learn(tmp_path / "run", [given[0], {"label": "garage"}])
