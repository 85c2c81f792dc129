"""The built-in tasks: small files of our own in each published format, and the real files if given."""

import csv
import dataclasses
import json
import subprocess
import sys

import pytest

from cl_lstm_jax import tasks as cl_lstm
from lamal_jax import tasks as lamal
from lamal_jax.tasks.metrics import score
from lifelong_cli import data
from lifelong_jax.config import shared_defaults
from lifelong_jax.errors import UserError
from lifelong_jax.files.catalogue import catalogue


def load_test(name, folder, settings):
    return lamal.load(name, settings(data_dir=folder), ("test",)).test


def test_srl(write, settings):
    text = (
        "WIKI1_0\t1\nThe club -LRB- est. 1870 -RRB- does n't row on `` the Dee '' .\n6\trow\t1\n"
        "where\tdoes\tsomething\trow\t_\t_\t_\t?\ton `` the Dee '' ### the Dee\n"
    )
    (row,) = load_test("srl", write({"srl/wiki1.test.qa": text}), settings)
    assert row[:3] == (
        "the club ( est . 1870 ) doesn ' t row on the dee .",
        "where does something row?",
        ("on the dee",),
    )


def test_woz(write, settings):
    def turn(text, acts, *beliefs):
        state = [
            {"act": "request" if slot == "slot" else "inform", "slots": [[slot, value]]}
            for slot, value in beliefs
        ]
        return {"transcript": text, "system_acts": acts, "belief_state": state}

    thai = ("food", "thai")
    turns = [
        turn("Thai, please", [], thai),
        turn("East. Phone?", ["area", ["food", "thai"]], ("slot", "phone"), thai, ("area", "east")),
        turn("Bye", [], thai, ("area", "east")),
    ]
    rows = load_test("woz", write({"woz/woz_test_en.json": json.dumps([{"dialogue": turns}] * 2)}), settings)
    assert [row.answers[0] for row in rows] == ["food : thai ;", "area : east ; phone", "none"] * 2
    assert rows[1].context == "area , food : thai - - east . phone ?"
    assert [row.group for row in rows] == ["en_0"] * 3 + ["en_1"] * 3


def test_wikisql(write, settings):
    question = {
        "table_id": "t",
        "question": "Top no.?",
        "sql": {"sel": 1, "agg": 1, "conds": [[0, 0, "U-21"], [1, 2, 9]]},
    }
    files = {
        "wikisql/test.jsonl": [question],
        "wikisql/test.tables.jsonl": [{"id": "t", "header": ["Team", "No."]}],
    }
    (row,) = load_test("wikisql", write(files), settings)
    assert row.context.startswith("the table has columns team , no . and key words max , min")
    assert row.context.endswith("condops - - top no . ?")
    assert row.answers == ("select max no . from table where team = u - 21 and no . < 9",)
    assert score("lfem", row.answers, [row]) == [100]


def test_yahoo_is_sampled_the_same_for_every_seed(write, settings, monkeypatch):
    monkeypatch.setattr(lamal, "CLASSIFICATION_SIZES", {"train": 30, "test": 8})
    lines = "".join(f'"{i % 10 + 1}","Why {i}?","","Say ""so"" \\\\n"\n' for i in range(50))
    folder = write({"yahoo/train.csv": lines, "yahoo/test.csv": lines})
    task = lamal.load("yahoo", settings(data_dir=folder))
    assert (len(task.train), len(task.valid), len(task.test), task.complete) == (30, 8, 8, False)
    assert not set(task.train) & set(task.valid)
    assert task == lamal.load("yahoo", settings(data_dir=folder, seed=5))
    by_context = {row.context: row for row in (*task.train, *task.valid)}
    sports = [row for i in range(5, 50, 10) if (row := by_context.get(f'Why {i}? Say "so" \\\\n'))]
    assert {row.answers for row in sports} == {("Sports",)}


def test_a_missing_or_damaged_file_is_named(write, settings):
    folder = write({"sst/test_binary_sent.csv": "label,sentence\n7,odd\n"})
    with pytest.raises(UserError, match=r"Fetch https://\S+/train_binary_sent.csv and put it in .*sst"):
        lamal.load("sst", settings(data_dir=folder))
    with pytest.raises(UserError, match=r"test_binary_sent.csv is not in the format of sst"):
        load_test("sst", folder, settings)


@pytest.mark.parametrize(
    "name", ["sst", "srl", "woz", "atis", "snips", "weather_reminder", "restaurant", "movie"]
)
def test_real_files_have_the_papers_sizes(real_data, settings, name):
    tasks = lamal if name in lamal.BUILT_IN else cl_lstm
    task = tasks.load(name, settings())
    assert task.describe()["sizes"] == catalogue()[name].sizes
    assert task.complete


def test_real_woz(real_data, settings):
    task = lamal.load("woz", settings())
    assert [sum(row.answers == ("none",) for row in rows) for rows in (task.train, task.test)] == [814, 532]
    capped = lamal.load("woz", settings(max_test_examples=100, seed=3))
    assert capped.test == lamal.load("woz", settings(max_test_examples=100)).test
    assert not capped.complete


@pytest.mark.parametrize("name", lamal.DEMO + cl_lstm.DEMO)
def test_samples_share_no_input_between_splits(settings, name):
    task = (lamal if name in lamal.DEMO else cl_lstm).load(name, settings())
    inputs = [row[0] for row in (*task.train, *task.valid, *task.test)]
    assert len(set(inputs)) == len(inputs) >= 220
    assert task.source == name


def test_the_intent_sets_are_dealt_into_the_same_parts_for_both_systems(tmp_path):
    pairs = [[f"say {n}, \n{split}", f"intent_{n}"] for split in "ab" for n in range(6)]
    (tmp_path / "banking77").mkdir()
    for split in ("train", "test"):
        with (tmp_path / f"banking77/{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["text", "category"], *pairs])
    (tmp_path / "clinc150").mkdir()
    (tmp_path / "clinc150/data_full.json").write_text(
        json.dumps({"test": pairs, "train": pairs, "val": pairs[:6]})
    )
    config = shared_defaults("")
    config.data_dir = str(tmp_path)

    def parts(name, order):
        sources = [f"{name}?part={n}/3&order={order}" for n in (1, 2, 3)]
        found = [[row.intent for row in cl_lstm.load(one, config, ["test"]).test] for one in sources]
        answers = [[row.answers[0] for row in lamal.load(one, config, ["test"]).test] for one in sources]
        assert answers == [[intent.replace("_", " ") for intent in part] for part in found]
        assert sorted(intent for part in found for intent in part) == sorted(intent for _, intent in pairs)
        assert [len(part) for part in found] == [4, 4, 4]
        return found

    assert parts("banking77", 0) == parts("clinc150", 0) != parts("clinc150", 1)
    assert cl_lstm.load("clinc150?part=2/3", config).describe()["sizes"] == {
        "train": 4,
        "valid": 2,
        "test": 4,
    }
    for part, cause in [("4/3", "must be like 2/7"), ("1/7", "6 intents to train on")]:
        with pytest.raises(UserError, match=cause):
            cl_lstm.load(f"banking77?part={part}", config)


def test_commands(capsys):
    data.list_tasks()
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:-2]]
    assert sorted(listed) == sorted({*lamal.BUILT_IN, *cl_lstm.BUILT_IN})
    data.show("demo_reviews", "")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "demo_reviews: 160 train, 20 valid, 40 test; scored by em"
    assert json.loads(lines[lines.index("train:") + 1])["question"] == "Is this review good or bad?"
    with pytest.raises(UserError, match="Did you mean 'snips'"):
        data.prepare("snps", "")


@pytest.mark.parametrize(
    ("name", "content", "system"),
    [
        ("train.csv", "text,label\nmy intent,a\n", "lamal"),
        ("train.csv", "Export\nText;Intent\nhi;a\n", "cl_lstm"),
        ("train.jsonl", [{"context": "tokens", "answer": "a"}], "lamal"),
        ("train.jsonl", [{"tokens": ["hi"], "tags": ["O"]}], "cl_lstm"),
        ("train", "hi:O <=> a\n", "cl_lstm"),
        ("train/seq.in", "hi\n", "cl_lstm"),
    ],
)
def test_system_of_a_folder(write, name, content, system):
    assert data.system_of(str(write({name: content}))) == system


def test_reading_local_files_imports_neither_jax_nor_tfds(write):
    folder = write({f"slu/atis/{split}": "hi:O <=> a\n" for split in ("train", "valid", "test")})
    code = (
        "import sys, lamal_jax.tasks.metrics, cl_lstm_jax.tasks.metrics; from lifelong_cli import data; "
        "data.prepare('demo_places', ''); data.prepare('atis', sys.argv[1]); "
        "print({'jax', 'tensorflow_datasets'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", code, folder], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[1:] == ["atis: 1 train, 1 valid, 1 test", "set()"]


def test_squad_is_held_out_of_only_if_it_is_a_subset_or_the_user_asks(write, settings, monkeypatch):
    paragraphs = [
        {"context": str(i), "qas": [{"question": "q", "answers": [{"text": "a"}]}]} for i in range(20)
    ]
    files = {f"squad/{split}-v1.1.json": {"data": [{"paragraphs": paragraphs}]} for split in ("train", "dev")}
    config = settings(data_dir=write(files), score_split="valid")

    def extent(source):
        task = lamal.load(source, config)
        return len(task.train), len(task.valid), task.complete

    assert extent("squad") == (18, 2, False)
    published = dataclasses.replace(catalogue()["squad"], sizes={"train": 20, "test": 20})
    monkeypatch.setitem(catalogue(), "squad", published)
    assert extent("squad") == (20, 0, False)  # The checksums differ.
    monkeypatch.setitem(catalogue(), "squad", dataclasses.replace(published, sha256={}))
    assert extent("squad") == (20, 0, True)
    assert extent("squad?hold_out=0.25") == (15, 5, False)
