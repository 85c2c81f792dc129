"""`precision` means what it says, on any device."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lifelong_cli.systems import find_system
from lifelong_jax.backbones import head
from lifelong_jax.config import override
from lifelong_jax.devices import REPLICATED, SHARDED, Devices
from lifelong_jax.learner import Stage
from lifelong_jax.step import TrainState


@pytest.mark.parametrize("method", ["lamal", "mbpa", "cl_lstm"])
def test_no_float32_product_is_left_to_the_accelerators_default(method, tiny_gpt2, tiny_bert):
    system, devices = find_system("cl_lstm" if method == "cl_lstm" else "lamal"), Devices.first(1)
    own = {"lamal": {"model": tiny_gpt2}, "mbpa": {"model": tiny_bert}, "cl_lstm": {}}[method]
    config = override(system.defaults(), own | {"method": method, "max_train_examples": 8})
    learner = system.learner(config, devices)
    task = system.load_task("demo_bank" if method == "cl_lstm" else "demo_reviews", config, ["train"])
    state = learner.prepare(learner.initial(), stage := Stage(0, [task], seed=0))
    lesson = learner.lesson(state, stage)
    start = TrainState(state.params, lesson.init_optimizer(state.params), np.int32(0))
    with jax.default_matmul_precision("default"):
        step = devices.map(lesson.step, (REPLICATED, SHARDED, REPLICATED), REPLICATED)
        program = step.lower(start, lesson.batches(0)[0].arrays, lesson.constants).as_text()
    products = re.findall("stablehlo.dot_general.*", program)
    assert len(products) > 10
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []


def test_the_bfloat16_head_follows_the_float32_one_when_rows_share_a_large_mean():
    rng = np.random.default_rng(0)
    table = jnp.float32(3 + 0.02 * rng.normal(size=(500, 64)))
    hidden = jnp.bfloat16(10 * rng.normal(size=(1, 200, 64)))
    exact = np.float64(hidden[0]) @ np.float64(table).T

    def changed(table):
        return np.mean(head.logits(hidden[0], table, 500).argmax(1) != exact.argmax(1))

    assert (
        changed(head.output_table(table, 500, hidden.dtype))
        <= 0.01
        < 0.1
        < changed(table.astype(hidden.dtype))
    )
    _, losses = head.cross_entropy(hidden, table, jnp.zeros((1, 200), int), jnp.ones((1, 200)), 500)
    np.testing.assert_allclose(losses[0], np.logaddexp.reduce(exact, axis=1) - exact[:, 0], atol=0.02)
