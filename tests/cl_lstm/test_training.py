"""Freezing, batches and the methods, on the bundled tasks."""

import functools
from collections import Counter

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_lstm_jax import tasks
from cl_lstm_jax.methods import METHODS, lwf
from cl_lstm_jax.network import model
from cl_lstm_jax.system import SYSTEM
from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.text import batches, exemplars
from cl_lstm_jax.text.lexicon import NO_LABEL, Lexicon
from lifelong_cli import api
from lifelong_jax.config import override, read_preset
from lifelong_jax.devices import Devices, fetch
from lifelong_jax.freezing import Frozen
from lifelong_jax.learner import Stage
from lifelong_jax.step import AXIS, TrainState
from tests import streams

SMALL = override(
    read_preset("cl_lstm_demo"),
    {"embedding_size": 8, "hidden_size": 4, "min_epoch_examples": 0, "dropout": 0, "devices": 1},
)


def second_stage(devices=1):
    learner = SYSTEM.learner(SMALL, Devices.first(devices))
    state = learner.initial()
    for index, name in enumerate(tasks.DEMO[:2]):
        stage = Stage(index, [tasks.load(name, SMALL)], seed=0)
        state = METHODS["cl_lstm"].prepare(learner, learner.prepare(state, stage), stage)
    lesson = learner.lesson(state, stage)
    return state, lesson, TrainState(state.params, lesson.init_optimizer(state.params), jnp.int32(0))


class StepTest(chex.TestCase):
    @chex.variants(with_jit=True, with_pmap=True)
    def test_frozen_weights_stay_bit_identical_and_have_no_moments(self):
        state, lesson, start = second_stage()
        step = jax.vmap(lesson.step, (None, 0, None), axis_name=AXIS)
        trained, _ = self.variant(step)(start, lesson.batches(0)[0].arrays, lesson.constants)
        before, after = state.params, jax.tree.map(lambda leaf: leaf[0], fetch(trained.params))
        old = Frozen.of(state).rows["embedding"]
        for direction in ("forward", "backward"):
            cells = before["network"][direction], after["network"][direction]
            chex.assert_trees_all_equal(*(cell["module_0"] for cell in cells))
            moved = jax.tree.map(lambda a, b: (a != b).any(), *(cell["module_1"] for cell in cells))
            assert all(jax.tree.leaves(moved))
        np.testing.assert_array_equal(before["embedding"][:old], after["embedding"][:old])
        assert (before["embedding"][old:] != after["embedding"][old:]).any(axis=1).mean() > 0.9
        paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(trained.opt_state)]
        assert any("module_1" in path for path in paths)
        assert not any("module_0" in path for path in paths)


def test_pmap_over_four_devices_gives_one_devices_loss():
    def loss(count):
        _, lesson, start = second_stage(count)
        step = jax.pmap(lesson.step, AXIS, in_axes=(None, 0, None))
        return step(start, lesson.batches(0)[0].arrays, lesson.constants)[1]["loss"]

    np.testing.assert_allclose(loss(4), np.repeat(loss(1), 4), rtol=1e-4)


@given(
    st.lists(st.integers(1, 9) | st.just(200), min_size=1, max_size=40), st.integers(1, 9), st.integers(1, 4)
)
def test_an_epoch_shows_each_row_whole_and_as_often_as_asked(lengths, batch_size, devices):
    rows = [
        Utterance(("w",) * length, (f"B-{n:02}",) * length, f"{n:02}") for n, length in enumerate(lengths)
    ]
    repeats = 1 + np.arange(len(rows)) % 2
    config = override(SMALL, {"batch_size": batch_size})
    plan = batches.Plan(Lexicon(False).grown(rows).encode(rows), repeats, config, devices)
    intents, tags = Counter(), Counter()
    for batch in plan.epoch(np.random.default_rng):
        packed = batch.arrays.batches.packed
        intents.update(packed.intents_B[packed.intents_B != NO_LABEL].tolist())
        tags.update(packed.tags_TR[packed.tags_TR != NO_LABEL].tolist())
        assert (packed.intents_B != NO_LABEL).sum(axis=(0, 2)).max() <= batch_size
    assert intents == dict(enumerate(repeats))
    assert tags == dict(enumerate(repeats * lengths, 1))


def test_exemplars_cover_every_intent_before_repeating_one():
    rows = [Utterance((word,), None, word) for word in "a" * 5 + "b" * 3 + "c" * 2]
    chosen = exemplars.choose(rows, 3, Lexicon(False).grown(rows), np.random.default_rng(0))
    assert [row.intent for row in chosen] == ["a", "b", "c"]


def test_distillation_is_the_softened_divergence_over_the_old_labels():
    student, teacher = jnp.array([[0.0, 0.0, 9.0], [5.0, 1.0, 1.0]]), jnp.array([[2 * np.log(3), 0.0]] * 2)
    expected = 2**2 * (0.75 * np.log(0.75 / 0.5) + 0.25 * np.log(0.25 / 0.5))
    assert lwf.distillation(student, teacher, jnp.array([0, NO_LABEL])) == pytest.approx(expected, 1e-5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folders, setup = streams.write_tasks(tmp_path_factory.mktemp("tasks")), streams.Setup.of("cl_lstm", None)
    return functools.cache(
        lambda count, **settings: setup.train(tmp_path_factory.mktemp("run"), folders[:count], **settings)
    )


@pytest.mark.parametrize("method", ["cl_lstm_minus", "cl_lstm_plus", "cl_lstm_ewc", "lwf", "joint"])
def test_each_method_learns_both_tasks(method, trained):
    found = trained(2, method=method)
    assert min(found.results["scores"]["semantic_accuracy"][-1]) > 90
    assert model.tagger_of(found.state).modules == (2 if method.startswith("cl_lstm") else 1)


def test_ewc_holds_the_weights_nearer_than_fine_tuning(trained):
    def kernel(count, **settings):
        return trained(count, **settings).state.params["network"]["forward"]["module_0"]["input_kernel"]

    first = kernel(1, method="finetune")
    held, free = kernel(2, method="ewc", penalty_strength=1e9), kernel(2, method="finetune")
    assert np.linalg.norm(held - first) < 0.3 * np.linalg.norm(free - first)


def test_slots_alone_then_intents_alone_with_each_modules_scores(tmp_path):
    for topic, kept in (("rooms", "tags"), ("cities", "intent")):
        for split in ("train", "test"):
            rows = [{"tokens": row["tokens"], kept: row[kept]} for row in streams.rows(topic, split)]
            streams.write_rows(tmp_path / topic / f"{split}.jsonl", rows)
    folders = [str(tmp_path / "rooms"), str(tmp_path / "cities")]
    streams.Setup.of("cl_lstm", None).train(tmp_path / "run", folders, module_scores=True)
    scores = api.load(tmp_path / "run").results["scores"]
    assert (scores["slot_f1"][-1], scores["intent_accuracy"][-1]) == ([100, None], [None, 100])
    assert scores["slot_f1/module_0"][0][0] == scores["slot_f1"][0][0]
    assert scores["slot_f1/module_1"][0][0] is None


@pytest.mark.parametrize("devices", [1, 2])
def test_agem_keeps_what_fine_tuning_forgets_without_training_on_an_exemplar(trained, devices):
    kept, lost = trained(2, method="agem", devices=devices), trained(2, method="finetune", exemplars=0)
    assert kept.results["scores"]["semantic_accuracy"][-1][1] > 90
    assert (
        kept.results["summary"]["slot_f1"]["forgetting"]
        < lost.results["summary"]["slot_f1"]["forgetting"] - 30
    )
    assert [stage["updates"] for stage in kept.saved.stages] == [
        stage["updates"] for stage in lost.saved.stages
    ]
