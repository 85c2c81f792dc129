"""`routed` as an engineer uses it: months of one domain, corrections, and files that are then deleted."""

import itertools
import json
import shutil

import numpy as np
import pytest

from cl_lstm_jax.experts.store import SlotExperts
from lifelong_cli import api
from lifelong_cli.main import main
from lifelong_jax.errors import UserError
from lifelong_jax.routing.router import Router
from tests import streams, tiny

pytestmark = pytest.mark.usefixtures("no_reports")

SMALL = {
    "encoder": "none",
    "devices": 1,
    "embedding_size": 16,
    "hidden_size": 16,
    "batch_size": 8,
    "epochs": 2,
}
SMALL |= {"min_epoch_examples": 600, "dropout": 0.1, "learning_rate": 0.02}
TOWNS = ["Leeds", "Graz", "Porto", "Lyon", "Turku", "Bern", "Ghent", "Split"]
PHRASES = {
    "book": ["book a ferry to {}", "get me a ticket to {}", "i need a seat to {} , please"],
    "times": ["show {} 's timetable", "when does {} open", "departures from {} today"],
}


def rows(intent, towns=TOWNS, slot="town"):
    return [
        {"tokens": (words := phrase.format(town).split()), "intent": intent}
        | ({"tags": [f"B-{slot}" if word == town else "O" for word in words]} if slot else {})
        for phrase, town in itertools.product(PHRASES[intent], towns)
    ]


def task(folder, train, test=None):
    streams.write_rows(folder / "train.jsonl", train)
    if test:
        streams.write_rows(folder / "test.jsonl", test)
    return str(folder)


def train(workdir, *tasks, **overrides):
    return api.train("cl_lstm", workdir, tasks=tasks, **SMALL | overrides)


def values(model, *texts):
    return [[(slot["label"], slot["value"]) for slot in one["slots"]] for one in model.predict(texts)]


@pytest.fixture(scope="module")
def ferries(tmp_path_factory):
    """A run whose one task had no test file, and is gone."""
    folder = tmp_path_factory.mktemp("ferries")
    train(folder / "run", task(folder / "may", rows("book") + rows("times")))
    shutil.rmtree(folder / "may")
    return folder / "run"


@pytest.fixture
def run(ferries, tmp_path):
    return shutil.copytree(ferries, tmp_path / "run")


def test_slots_come_off_their_punctuation_and_point_into_the_text_as_sent(ferries):
    texts = ["i need a seat to Leeds,please", "  show Graz's timetable", "cafe\u0301? book a ferry to  Bern!"]
    for text, town, found in zip(
        texts, ["Leeds", "Graz", "Bern"], api.load(ferries).predict(texts), strict=True
    ):
        slot = found["slots"][-1]
        assert slot["value"] == text[slot["start_char"] : slot["end_char"]] == town
        assert found["tokens"][slot["start"] : slot["end"]] == [town]


def test_gibberish_is_out_of_scope_and_gets_no_confidence(ferries):
    known, gibberish, blank = api.load(ferries).predict(["book a ferry to Oslo", "zxqv plk jjj", " "])
    assert (known["intent"], known["out_of_scope"]) == ("book", False) and known["confidence"] > 0.9
    assert [one["intent"] for one in known["ranking"]] == ["book", "times"]
    assert known["ranking"][0]["confidence"] == known["confidence"]
    assert gibberish["out_of_scope"] and gibberish["confidence"] < 0.1 and gibberish["scope"] < 0
    assert (blank["intent"], blank["confidence"], blank["ranking"]) == (None, None, [])


def test_rows_marked_out_of_scope_move_the_line(run, tmp_path):
    near = "book a table to eat"
    assert not api.load(run).predict(["book a hotel to sleep", near])[1]["out_of_scope"]
    marked = [
        {"text": f"book a {what} to eat", "intent": "out_of_scope"} for what in ("table", "place", "bar")
    ]
    found = api.learn(run, task(tmp_path / "other", marked), devices=1).predict(
        [near, "book a ferry to Oslo"]
    )
    assert [one["out_of_scope"] for one in found] == [True, False]


def test_held_out_rows_are_scored_first_then_learned_and_never_scored_again(tmp_path, capsys):
    # Each row is its own intent, so only a model that has learned it can answer it.
    unique = [
        {"text": f"{a}{b} {b}{a}", "intent": f"n{n}"}
        for n, (a, b) in enumerate(itertools.product(TOWNS[:5], "abcde"))
    ]
    model = train(tmp_path / "run", task(tmp_path / "june", unique))
    assert model.saved.data[0]["sizes"] == {"train": 23, "valid": 0, "test": 2}
    assert model.results["scores"]["intent_accuracy"] == [[0]]
    assert [one["intent"] for one in model.predict(unique)] == [row["intent"] for row in unique]
    assert model.evaluate() == {"june": None}
    assert (
        main(
            [
                "learn",
                f"--workdir={tmp_path / 'run'}",
                f"--task={task(tmp_path / 'july', rows('book', slot=None))}",
            ]
        )
        == 0
    )
    assert "then learned too: june, july" in capsys.readouterr().out
    assert api.load(tmp_path / "run").results["scores"]["intent_accuracy"] == [[0, None], [None, 100]]


def test_the_slots_of_held_out_rows_are_learned(ferries):
    (expert,) = api.load(ferries).state[SlotExperts].parts
    assert (expert.value.rows, expert.value.slots) == (48, {"town": 48})


def test_one_row_is_a_lesson(run, tmp_path):
    before = {file.name for file in (run / "parts").iterdir()}
    model = api.learn(
        run, task(tmp_path / "refund", [{"text": "i want my fare back", "intent": "refund"}]), devices=1
    )
    found = model.predict(["can i have my fare back", "i need a seat to Oslo", "when does Oslo open"])
    assert [one["intent"] for one in found] == ["refund", "book", "times"]
    (added,) = (file for file in (run / "parts").iterdir() if file.name not in before)
    assert (
        added.stat().st_size < 40_000 and model.saved.stages[1]["updates"] == model.saved.stages[0]["updates"]
    )


def test_rows_with_intents_alone_leave_the_slots_on(run, tmp_path):
    model = api.learn(run, task(tmp_path / "june", 3 * rows("book", slot=None)), devices=1)
    assert values(model, "book a ferry to Leeds", "get me a ticket to Bern") == [
        [("town", "Leeds")],
        [("town", "Bern")],
    ]


def test_slots_alone_and_intents_alone_make_one_prediction(tmp_path):
    both = rows("book") + rows("times")
    slots, intents = (
        [{key: row[key] for key in ("tokens", kind)} for row in both] for kind in ("tags", "intent")
    )
    model = train(
        tmp_path / "run", task(tmp_path / "a", slots, slots), task(tmp_path / "b", intents, intents)
    )
    found = model.evaluate(streams.write_rows(tmp_path / "both.jsonl", both))["both"]
    assert found["semantic_accuracy"] == 100


def test_a_month_of_several_experts_rows_goes_on_training_each(tmp_path):
    months = [
        rows("book"),
        rows("times", slot="station"),
        rows("book", ["Oslo"]) + rows("times", ["Oslo"], "station"),
    ]
    model = train(tmp_path / "run", *(task(tmp_path / str(n), one, one) for n, one in enumerate(months)))
    serving = model.state[SlotExperts].serving
    assert {key: (one.parent, one.rows) for key, one in serving.items()} == {
        "book": ("task-1-expert", 27),
        "times": ("task-2-expert", 27),
    }
    assert len(serving["book"].changed_V) < len(
        model.state[SlotExperts].tagger(serving["book"]).lexicon.words
    )
    assert model.results["scores"]["semantic_accuracy"][-1] == [100] * 3
    model.export(tmp_path / "export")
    assert api.load(tmp_path / "export", devices=1).predict(months[2]) == model.predict(months[2])


def test_a_few_rows_teach_a_new_slot_and_keep_the_old(run, tmp_path):
    lesson = rows("book", TOWNS[:2])[:2]
    for row in lesson:
        row["tags"][2] = "B-vessel"
    model = api.learn(run, task(tmp_path / "vessels", lesson), devices=1, epochs=8)
    assert values(model, "book a ferry to Bern", "when does Lyon open") == [
        [("vessel", "ferry"), ("town", "Bern")],
        [("town", "Lyon")],
    ]


def test_a_rare_intent_is_found_beside_a_huge_one(tmp_path):
    words = [
        "my",
        "card",
        "was",
        "lost",
        "stolen",
        "broken",
        "late",
        "new",
        "old",
        "please",
        "help",
        "today",
        "now",
        "the",
        "a",
    ]
    rng = np.random.default_rng(0)

    def made(count, intent, key):
        return [
            {"tokens": rng.permutation([*rng.choice(words, 5), key]).tolist(), "intent": intent}
            for _ in range(count)
        ]

    model = train(
        tmp_path / "run",
        task(tmp_path / "a", made(1240, "x", "replace"), made(40, "x", "replace")),
        task(tmp_path / "b", made(10, "y", "limit"), made(40, "y", "limit")),
    )
    assert model.results["scores"]["intent_accuracy"][-1] == [100, 100]


@pytest.mark.parametrize(
    "phrases", [("请问{}的天气怎么样", "请问{}的火车票多少钱"), ("อากาศที่{}เป็นอย่างไร", "ตั๋วรถไฟไป{}ราคาเท่าไร")]
)
def test_text_without_spaces_is_learned_as_typed(phrases, tmp_path):
    def made(towns):
        return [
            {"text": phrase.format(town), "intent": str(n)}
            for n, phrase in enumerate(phrases)
            for town in towns
        ]

    model = train(
        tmp_path / "run", task(tmp_path / "a", made(["北京", "上海", "ภูเก็ต"]), made(["南京", "เชียงใหม่"]))
    )
    assert model.results["scores"]["intent_accuracy"] == [[100]]


def test_a_lesson_that_swaps_a_gone_tasks_intents_is_refused(run, tmp_path):
    towns = [*TOWNS, "Oslo", "Riga", "Bari", "Cork", "Linz", "Metz", "Pisa", "Brno", "Faro", "Kiel", "Lodz"]
    swapped = [
        row | {"intent": b} for a, b in itertools.permutations(PHRASES) for row in rows(a, towns, None)
    ]
    with pytest.raises(UserError, match=r"may's agreement fell from 100\.0 to 0"):
        api.learn(run, task(tmp_path / "swapped", swapped), devices=1)


@pytest.mark.parametrize("method", ["routed", "cl_lstm"])
def test_no_file_of_a_run_or_an_export_holds_a_training_word(method, tmp_path):
    secrets = ["7000213837433615", "jorunn47@example.org", "Threlkeld"]
    model = train(
        tmp_path / "out/run",
        task(tmp_path / "a", rows("book", secrets), rows("book")),
        method=method,
        epochs=1,
    )
    model.export(tmp_path / "out/export")
    stored = b"".join(file.read_bytes().lower() for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert b"b-town" in stored
    assert [word for word in (*secrets, "ferry", "prefix thr") if word.lower().encode() in stored] == []


def test_an_encoder_may_move_and_an_export_needs_none(tmp_path):
    first, both = tiny.write_bert(tmp_path / "bert", layers=3), rows("book") + rows("times")
    model = train(tmp_path / "run", task(tmp_path / "a", both, both), encoder=str(first), devices=2)
    assert model.results["scores"]["semantic_accuracy"] == [[100]]
    assert sum(file.stat().st_size for file in (tmp_path / "run/checkpoints").rglob("*")) < 400_000
    expected = [(one["intent"], one["slots"]) for one in model.predict(both)]
    model.export(tmp_path / "export")
    assert str(tmp_path) not in (tmp_path / "export/tagger.json").read_text()

    moved = first.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"Give its place as --config\.encoder"):
        api.load(tmp_path / "run").predict(["a"])
    exported = api.load(tmp_path / "export", devices=1)
    assert exported.state[Router].tasks == ()
    api.learn(tmp_path / "run", task(tmp_path / "b", rows("book", ["Oslo"], None)), encoder=moved, devices=1)
    assert json.loads((tmp_path / "run/config.json").read_text())["encoder"]["name"] == str(moved)
    for opened in (exported, api.load(tmp_path / "run", devices=1)):
        assert [(one["intent"], one["slots"]) for one in opened.predict(both)] == expected


def test_a_first_task_of_a_few_rows_is_learned_under_the_presets_own_settings(tmp_path):
    given = {"freeze to -18": "degrees", "pour .5": "amount", "dim to 50%": "level", "teach me C#": "topic"}
    few = [
        {"tokens": text.split(), "tags": [*["O"] * text.count(" "), f"B-{slot}"], "intent": slot}
        for text, slot in given.items()
    ]
    tasks = [task(tmp_path / "few", few, few)]
    model = api.train("cl_lstm", tmp_path / "run", tasks=tasks, encoder="none", devices=1, epochs=1)
    assert values(model, *given) == [[(slot, text.split()[-1])] for text, slot in given.items()]
