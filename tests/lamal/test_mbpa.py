import hashlib
import json
import shutil

import chex
import jax
import numpy as np
import pytest

from lamal_jax.methods.mbpa import Memory, Rows
from lifelong_cli import api
from lifelong_jax.learner import Stage
from lifelong_jax.task import Task
from tests import streams


@pytest.fixture(scope="module")
def trained(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mbpa")
    settings = {"model": tiny_bert, "max_length": 16, "batch_size": 10, "epochs": 6, "learning_rate": 5e-3}
    settings |= {"neighbours": 8, "adaptation_rate": 0.05, "replay_interval": 100, "devices": 2}
    api.train("lamal_classification:mbpa", folder / "run", tasks=streams.write_tasks(folder)[:2], **settings)
    return api.load(folder / "run", devices=2)


def test_it_learns_and_adapting_recovers_the_first_task(trained):
    scores = trained.results["scores"]
    assert scores["score/without_adaptation"][0][0] > 90
    assert scores["score"][1][0] >= max(scores["score/without_adaptation"][1][0], 80)
    assert trained.state[Memory].classes == ("garage", "kitchen", "Paris", "Tokyo")
    assert len(trained.state[Memory].joined.keys) == 140


def test_one_replay_follows_each_interval_of_new_examples(trained):
    lesson = trained.learner.lesson(trained.state, Stage(1, [Task("", "", range(70))], seed=0))
    assert [batch.examples for batch in lesson.batches(0)] == [10, 10, 10, 100, 10, 10, 10, 10]


def test_adaptation_equals_a_plain_loop(trained):
    classifier, params = trained.learner._classifier(trained.state), jax.device_get(trained.state.params)
    memory = trained.state[Memory].joined
    tokens, key = memory.tokens[0], memory.keys[0] + 0.01
    nearest = np.linalg.norm(memory.keys - key, axis=1).argsort()[:8]
    rows = Rows(memory.tokens[nearest], memory.labels[nearest], np.full(8, 1 / 8, np.float32))
    adapted, velocity, gradient = (
        params,
        jax.tree.map(np.zeros_like, params),
        jax.jit(jax.grad(classifier.loss)),
    )
    for _ in range(classifier.adaptation_steps):
        grads = jax.tree.map(
            lambda g, new, old: g + 0.002 * (new - old), gradient(adapted, {}, rows), adapted, params
        )
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, grads)
        adapted = jax.tree.map(lambda new, v: new - 0.05 * v, adapted, velocity)
    found = jax.jit(classifier.adapted_logits)(params, {}, memory, tokens, key)
    chex.assert_trees_all_close(found, classifier.logits(adapted, {}, tokens[None])[0], atol=1e-2)


def test_the_frozen_encoder_is_recorded_and_not_copied(tiny_bert, tiny_gpt2, tmp_path):
    base, run, tasks = (
        shutil.copytree(tiny_bert, tmp_path / "base"),
        tmp_path / "run",
        streams.write_tasks(tmp_path),
    )
    settings = {"tasks": tasks[:1], "max_length": 16, "neighbours": 8, "adaptation_steps": 1, "devices": 1}
    model = api.train("lamal_classification:mbpa", run, model=base, **settings)
    rows, weights = streams.rows("rooms", "test"), (base / "model.safetensors").read_bytes()
    expected = model.predict(rows)
    recorded = json.loads((run / "config.json").read_text())["base"]
    assert recorded == {"name": str(base), "revision": None, "checksum": hashlib.sha256(weights).hexdigest()}
    stored = sum(
        file.stat().st_size
        for part in ("checkpoints", "parts")
        for file in (run / part).rglob("*")
        if file.is_file()
    )
    assert stored < 1.7 * len(weights)

    moved = base.rename(tmp_path / "moved")
    with pytest.raises(api.UserError, match=r"needs the pretrained model .* --config.model"):
        api.load(run, devices=1).predict(rows)
    with pytest.raises(api.UserError, match="has other weights"):
        api.load(run, model=tiny_gpt2)
    assert api.load(run, model=moved, devices=1).predict(rows) == expected
    api.train("lamal_classification:mbpa", run, model=moved, **settings)
    api.learn(run, tasks[1], model=moved.rename(tmp_path / "again"), devices=1)
    assert len(api.load(run, devices=1).predict(rows)) == len(rows)  # The run has kept the new place.
