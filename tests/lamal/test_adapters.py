"""LoRA under every method, and `adapters` as a user meets it."""

import itertools
import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest
from safetensors.numpy import load_file

from lamal_jax.methods import METHODS
from lamal_jax.methods.adapters import Adapters
from lifelong_cli import api
from lifelong_jax.errors import UserError
from tests import streams

pytestmark = pytest.mark.usefixtures("no_reports")

SMALL = {"lora_rank": 8, "devices": 1, "epochs": 4, "learning_rate": 0.02, "precision": "float32"}
TEST_ROWS = [row for topic in streams.TOPICS for row in streams.rows(topic, "test")]
ASKED = [{"context": row["context"], "question": row["question"]} for row in TEST_ROWS]


def train(workdir, model, tasks, **overrides):
    return api.train(
        "adapters", workdir, **SMALL | {"model": model, "encoder": "none", "tasks": tasks} | overrides
    )


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    return streams.write_tasks(tmp_path_factory.mktemp("tasks"))


@pytest.fixture(scope="module")
def run(tiny_llama, tasks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters") / "run"
    train(folder, tiny_llama, tasks)
    return folder


def test_each_task_is_learned_and_never_moves_again(run):
    matrix = api.load(run).results["scores"]["score"]
    assert min(matrix[-1]) > 90 and matrix[-1] == [matrix[n][n] for n in range(3)]


def test_a_batch_may_mix_tasks(run):
    model, order = api.load(run, devices=2), np.random.default_rng(0).permutation(len(ASKED)).tolist()
    alone = [one for rows in itertools.batched(ASKED, 21, strict=True) for one in model.predict(rows)]
    assert [one["task"] for one in alone] == [topic for topic in streams.TOPICS for _ in range(21)]
    assert model.predict([ASKED[n] for n in order]) == [alone[n] for n in order]


def test_an_adapter_depends_on_its_own_rows_alone(run, tiny_llama, tasks, tmp_path):
    alone = train(tmp_path / "run", tiny_llama, tasks[2:])
    chex.assert_trees_all_equal(
        alone.state[Adapters].parts[0].value, api.load(run).state[Adapters].parts[2].value
    )


def test_the_folder_has_no_copy_of_the_base_and_no_row(run, tiny_llama):
    stored = {
        name: load_file(file) for file in (run / "parts").iterdir() for name in [file.name.split(".")[0]]
    }
    assert sum("adapter" in name for name in stored) == 3 and api.load(run).state.params == {}
    shapes = {array.shape for arrays in stored.values() for array in arrays.values()}
    assert not shapes & {
        array.shape for array in load_file(Path(tiny_llama, "model.safetensors")).values() if array.ndim > 1
    }
    context = streams.rows("rooms", "train")[0]["context"].encode()
    assert not any(context in file.read_bytes() for file in run.rglob("*") if file.is_file())


def test_an_export_answers_without_the_run_or_the_base(tiny_llama, tiny_bert, tasks, tmp_path):
    base, encoder = (shutil.copytree(one, tmp_path / Path(one).name) for one in (tiny_llama, tiny_bert))
    model = train(tmp_path / "run", str(base), tasks[:2], encoder=str(encoder), prompt_form="chat", epochs=1)
    expected = model.predict(ASKED)
    model.export(tmp_path / "export")
    moved = {"model": base.rename(tmp_path / "moved"), "encoder": encoder.rename(tmp_path / "moved too")}
    with pytest.raises(UserError, match="needs the pretrained model"):
        api.load(tmp_path / "run").predict(ASKED)
    assert api.load(tmp_path / "run", **moved).predict(ASKED) == expected
    for folder in (*moved.values(), tmp_path / "run"):
        shutil.rmtree(folder)
    assert api.load(tmp_path / "export").predict(ASKED) == expected
    assert str(tmp_path) not in (tmp_path / "export/lifelong.json").read_text()


def card_code(folder):
    exec((folder / "README.md").read_text().split("```python")[1].split("```")[0], names := {})
    return names["answer"]


@pytest.mark.parametrize("family", ["tiny_llama", "tiny_gpt2"])
def test_peft_gives_each_adapters_answers(family, request, tasks, tmp_path):
    pytest.importorskip("peft")
    model = train(tmp_path / "run", request.getfixturevalue(family), tasks[:2], epochs=1, min_updates=0)
    model.export(tmp_path / "export")
    answer, rows = card_code(tmp_path / "export"), ASKED[:42:4]
    for row, found in zip(rows, model.predict(rows), strict=True):
        assert answer(tmp_path / "export", **row, task=found["task"]) == found["answer"]


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"adapters", "mbpa"}))
def test_lora_works_with_every_method_and_merges_into_an_export(method, tiny_llama, tasks, tmp_path):
    settings = SMALL | {"model": tiny_llama, "method": method, "importance_examples": 4, "new_token_rate": 2}
    model = api.train(
        "lamal", tmp_path / "run", tasks=tasks[:2], **settings, allow_forgetting=True, gamma=0.5
    )
    matrix = model.results["scores"]["score"]
    assert matrix[0][0] > 90 and model.state.params.keys() == {"lora", "tokens", "output"}
    assert len(model.state.params["tokens"]) < 64
    if method in ("lamal", "real_replay", "multitask"):
        assert min(matrix[-1]) > 60
    if method == "lamal":
        model.export(tmp_path / "export")
        assert api.load(tmp_path / "export").predict(ASKED) == model.predict(ASKED)


def test_lora_works_with_mbpa(tiny_bert, tasks, tmp_path):
    settings = SMALL | {"model": tiny_bert, "max_length": 16, "batch_size": 10, "epochs": 8, "neighbours": 8}
    api.train("lamal_classification:mbpa", tmp_path / "run", tasks=tasks[:1], **settings, adaptation_steps=2)
    model = api.load(tmp_path / "run")
    assert model.state.params["encoder"].keys() == {"lora"} and model.evaluate()["rooms"]["score"] > 90


def labelled(folder, question, labels):
    """Every task has the same texts, so only the question can tell them apart."""
    texts = [row["context"] for row in streams.rows("rooms", "train")]
    rows = [{"text": text, "label": labels[text.endswith("garage")]} for text in texts]
    streams.write_rows(folder / "train.jsonl", rows)
    (folder / "task.json").write_text(json.dumps({"question": question}))
    return str(folder)


@pytest.mark.parametrize("preset", ["adapters", "lamal"])
def test_the_question_decides_and_a_label_comes_with_its_probability(preset, tiny_llama, tmp_path):
    asked = {"Which team?": ("food and drink", "food for cars"), "How warm?": ("hot", "cold")}
    tasks = [labelled(tmp_path / str(n), *one) for n, one in enumerate(asked.items())]
    settings = SMALL | {"model": tiny_llama, "encoder": "none", "new_token_rate": 2}
    model = api.train(preset, tmp_path / "run", tasks=tasks, **settings)
    for question, labels in asked.items():
        texts = ["Put Keep Turn kitchen", "Put Keep Turn garage", "Anna Leo Omar Paris", "?"]
        found = model.predict([{"text": text, "question": f" {question.upper()[:-1]}"} for text in texts])
        assert {one["answer"] for one in found} <= set(labels) and all(
            0.5 <= one["confidence"] <= 1 for one in found
        )
        found = model.predict([{"text": text, "question": question} for text in texts[:2]])
        assert tuple(one["answer"] for one in found) == labels
    if preset == "lamal":
        pytest.importorskip("torch")
        model.export(tmp_path / "export")
        rows = [{"context": "Anna Leo Omar Paris", "question": question} for question in asked]
        expected = [one["answer"] for one in model.predict(rows)]
        assert [card_code(tmp_path / "export")(tmp_path / "export", **row) for row in rows] == expected


def test_labels_that_come_back_in_a_few_rows_cost_nothing(tiny_llama, tmp_path):
    first = labelled(tmp_path / "may", "Which team?", ("cooks", "mechanics"))
    train(tmp_path / "run", tiny_llama, [first])
    shutil.rmtree(first)
    more = [
        ("Keep Put Please garage", "mechanics"),
        ("Anna Leo Omar Paris", "agents"),
        ("Sara Emma Leo Paris", "agents"),
    ]
    rows = [{"text": text, "label": label, "question": "Which team?"} for text, label in more]
    for split in ("train", "test"):
        streams.write_rows(tmp_path / f"june/{split}.jsonl", rows)
    found = api.learn(tmp_path / "run", tmp_path / "june").predict(
        ["Turn Switch Leave kitchen", "Turn Switch Leave garage", "David Anna Emma Paris"]
    )
    assert [one["answer"] for one in found] == ["cooks", "mechanics", "agents"]

    fixed = labelled(tmp_path / "fixed", "Which team?", ("mechanics", "cooks"))
    with pytest.raises(UserError, match="--replace=may"):
        api.learn(tmp_path / "run", fixed)
    assert (
        api.learn(tmp_path / "run", fixed, replace="may").predict(["Turn Switch Leave kitchen"])[0]["answer"]
        == "mechanics"
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"lora_rank": 0}, "needs a lora_rank"), ({"method": "lamal"}, "needs prompt_form=tokens")],
)
def test_settings_that_cannot_work_are_refused(overrides, message, tiny_llama, tasks, tmp_path):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", tiny_llama, tasks, **overrides)


def test_a_model_without_a_chat_template_is_refused_that_form(tiny_gpt2, tasks, tmp_path):
    with pytest.raises(UserError, match="chat template"):
        train(tmp_path / "run", tiny_gpt2, tasks, prompt_form="chat")


def test_forgetting_a_task_gives_the_model_that_never_learned_it(run, tiny_llama, tasks, tmp_path):
    model = api.forget(shutil.copytree(run, tmp_path / "run"), "cities", devices=1)
    assert model.predict(ASKED) == train(tmp_path / "fresh", tiny_llama, tasks[::2]).predict(ASKED)
    assert not list((tmp_path / "run").glob("parts/task-2-*"))
