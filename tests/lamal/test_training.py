"""The packed, chunked, split step against the paper's loss computed one example at a time."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

from lamal_jax import tasks
from lamal_jax.config import defaults
from lamal_jax.methods import METHODS
from lamal_jax.tasks import Example
from lamal_jax.training import shapes
from lamal_jax.training import step as training
from lamal_jax.training.packing import shuffled_batches
from lamal_jax.training.step import Training
from lifelong_jax.backbones.layers import Architecture
from lifelong_jax.devices import SHARDED
from lifelong_jax.learner import Stage
from lifelong_jax.step import AXIS, TrainState
from lifelong_jax.task import Task
from lifelong_jax.training.dispatch import Dispatcher
from lifelong_jax.training.packing import fill
from lifelong_jax.training.sharding import StateSharding
from lifelong_jax.training.trainer import Trainer

ROWS = [row for name in tasks.DEMO for row in tasks.load(name, defaults()).train[:3]][:7]


def first_update(learner, state, stage, shard=False):
    """The metrics of one step, and its gradient, which is ten times Adam's first moment."""
    lesson, sharding = learner.lesson(state, stage), StateSharding(learner.devices, shard)
    start = sharding.start(state.params, lesson.init_optimizer)
    batch = lesson.batches(0)[0]
    after, metrics = sharding.compile(lesson.step, start)(
        start, learner.devices.put(batch.arrays, SHARDED), lesson.constants
    )
    return metrics, jax.tree.map(lambda mu: 10 * mu, optax.tree.get(after.opt_state, "mu")), batch, after


@functools.cache
def unpacked(prepared, one_pass):
    learner, state, _ = prepared(ROWS, one_pass=one_pass)
    model = learner.model(state)
    ans, gen, eos = model.vocabulary.ans, model.vocabulary.gen, model.vocabulary.eos

    def nll(params, tokens):
        hidden, _ = model.backbone.apply(
            {"params": params}, jnp.array([tokens]), jnp.arange(len(tokens))[None]
        )
        logits = hidden[0, :-1] @ params["tokens"][: ans + 1].T
        return optax.softmax_cross_entropy_with_integer_labels(logits, jnp.array(tokens[1:]))

    def loss(params):
        qa, lm, weights = [], [], []
        for row in ROWS:
            context, question, answer = model.vocabulary.encode([row.context, row.question, row.answers[0]])
            tokens = [*context, *question, ans, *answer, eos]
            lm.append(nll(params, [gen, *tokens]))
            qa.append((lm[-1] if one_pass else nll(params, tokens))[-len(answer) - 1 :])
            weights += [5.0 if token == ans else 1.0 for token in tokens]
        return jnp.concatenate(qa).mean() + 0.25 * jnp.average(
            jnp.concatenate(lm), weights=jnp.array(weights)
        )

    value, grads = jax.jit(jax.value_and_grad(loss))(state.params)
    return value, optax.clip_by_global_norm(1.0).update(grads, None)[0]


@pytest.mark.parametrize(
    ("devices", "settings"),
    [
        (1, {}),
        (1, {"one_pass": True}),
        (2, {}),
        (4, {}),
        (4, {"shard_weights": True}),
        (1, {"activation_gb": 1e-5}),  # A row at a time, rematerialised.
    ],
)
def test_loss_and_gradient_equal_the_unpacked_ones(prepared, devices, settings):
    if devices > jax.device_count():
        pytest.skip("too few devices")
    shard = settings.get("shard_weights", False)
    metrics, grads, batch, after = first_update(*prepared(ROWS, devices, batch_size=7, **settings), shard)
    loss, expected = unpacked(prepared, settings.get("one_pass", False))
    np.testing.assert_allclose(metrics["loss"], loss, rtol=1e-5)
    chex.assert_trees_all_close(grads, expected, atol=2e-6)
    assert (batch.arrays.pieces.tokens_RL.shape[1] > 1) == ("activation_gb" in settings)
    for table in (after.params["tokens"], optax.tree.get(after.opt_state, "nu")["tokens"]):
        assert table.addressable_shards[0].data.size == table.size // (devices if shard else 1)


def test_the_step_runs_under_pmap(prepared):
    count = jax.device_count()
    learner, state, stage = prepared(ROWS, count, batch_size=7)
    lesson = learner.lesson(state, stage)
    start = TrainState(state.params, lesson.init_optimizer(state.params), jnp.int32(0))
    replicated = jax.tree.map(lambda leaf: jnp.stack([leaf] * count), start)
    _, metrics = jax.pmap(lesson.step, axis_name=AXIS)(
        replicated, lesson.batches(0)[0].arrays, lesson.constants
    )
    np.testing.assert_allclose(metrics["loss"], np.full(count, unpacked(prepared, False)[0]), rtol=1e-5)


def test_a_new_task_token_compiles_nothing(prepared):
    learner, state, stage = prepared(ROWS, batch_size=7, task_tokens=True)
    second = type(stage)(1, stage.tasks, seed=0)
    lessons = [learner.lesson(state, stage), learner.lesson(later := learner.prepare(state, second), second)]
    assert lessons[0].step == lessons[1].step
    chex.assert_trees_all_equal_shapes(state.params, later.params)
    first, following = (lesson.batches(0)[0].arrays for lesson in lessons)
    chex.assert_trees_all_equal_shapes_and_dtypes(first, following)
    assert following.pieces.tokens_RL.max() == first.pieces.tokens_RL.max() + 1


def test_the_optimiser_is_the_authors_adamw(prepared):
    learner, state, _ = prepared(ROWS)
    optimizer = training.adamw(learner.config, learner.model(state).backbone, learner.model(state).vocabulary)
    params = {"tokens": jnp.array([[2.0]]), "bias": jnp.array([2.0])}
    opt_state, mean, square = optimizer.init(params), 0.0, 0.0
    for step, grad in enumerate([1e-3, -3e-3, 2e-3], 1):
        updates, opt_state = optimizer.update(optax.tree.full_like(params, grad), opt_state, params)
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        adam = np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * mean / (np.sqrt(square) + 1e-4)
        np.testing.assert_allclose(updates["bias"], [-adam], rtol=1e-3)
        np.testing.assert_allclose(updates["tokens"], [[-adam - 0.01 * 2]], rtol=1e-3)


def test_the_schedule_warms_up_and_decays():
    config = defaults()
    config.update(learning_rate=1.0, epochs=2, warmup_epochs=0.5)
    rates = [training.learning_rate(config, update, 4) for update in range(8)]
    np.testing.assert_allclose(rates, [1 / 2, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6])


@given(st.lists(st.integers(2, 900), min_size=1, max_size=300), st.integers(1, 9))
def test_dealing_uses_every_example_once(lengths, size):
    batches = shuffled_batches(np.array(lengths), size, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(len(batch) == size for batch in batches[:-1])


@given(
    st.lists(st.lists(st.integers(2, 900), min_size=1, max_size=12), min_size=1, max_size=8),
    st.integers(1, 4),
)
def test_every_batch_fits_a_chosen_shape_without_overlap(batches, devices):
    budget = shapes.Budget(devices, Architecture(12, 768, 12, 3072, 1024, "gelu", 1e-5), 1e9, 4, 4000, 384, 0)
    padded = np.array([lengths + [0] * (max(map(len, batches)) - len(lengths)) for lengths in batches])
    chosen = shapes.choose_shapes(padded, budget, uses=100)
    assert len(chosen) <= shapes.MOST_SHAPES
    for lengths in batches:
        fits = [
            (shape, [one[0] for one in fill(np.array([lengths]), devices * shape.pieces * shape.rows)])
            for shape in chosen
        ]
        shape, (rows, columns, _) = next(fit for fit in fits if fit[1][2] <= fit[0].length)
        taken = [
            (row, column + n)
            for row, column, size in zip(rows, columns, lengths, strict=True)
            for n in range(size)
        ]
        assert len(set(taken)) == sum(lengths)
        assert max(column for _, column in taken) < shape.length


def test_short_rows_do_not_pay_for_a_long_one(prepared):
    if jax.default_backend() != "cpu":
        pytest.skip("an accelerator pads rather than compile another shape")
    long = Example("the attic " * 120, "What?", ("on",))
    learner, state, stage = prepared([*ROWS * 60, long], batch_size=4)
    pieces = [batch.arrays.pieces for batch in learner.lesson(state, stage).batches(0)]
    real = sum(np.count_nonzero(piece.tokens_RL) for piece in pieces)
    assert real > 0.85 * sum(piece.tokens_RL.size for piece in pieces)


def test_an_accelerators_step_follows_the_cpus(prepared):
    """Bfloat16 arithmetic, and several batches in one dispatch."""

    def losses(precision, at_once):
        learner, state, stage = prepared(ROWS[:1] * 6, batch_size=2, learning_rate=0.01, precision=precision)
        lesson = dataclasses.replace(learner.lesson(state, stage), batches_per_dispatch=at_once)
        sharding, found = StateSharding(learner.devices, False), []
        state = sharding.start(state.params, lesson.init_optimizer)
        dispatcher = Dispatcher(lesson, sharding, state)
        for group in dispatcher.groups(lesson.batches(0)):
            state, metrics = dispatcher.run(state, group)
            found.append(metrics["loss"])
        return np.array(found)

    expected = losses("float32", 1)
    assert expected[2] < 0.95 * expected[0]
    np.testing.assert_allclose(losses("bfloat16", 4), [expected.mean()], rtol=0.01)


@pytest.mark.parametrize("devices", [1, 2])
def test_agem_steps_along_the_gradient_without_its_conflict_with_the_stored_rows(prepared, devices):
    old, new = ROWS[:3], [row._replace(answers=("no no",)) for row in ROWS[:3]]

    def gradient(rows):
        learner, state, stage = prepared(rows, method="finetune", batch_size=3)
        step = Training(
            learner.model(state).backbone,
            learner.model(state).vocabulary,
            learner.config,
            lambda n: False,
            None,
        )
        batch = learner.lesson(state, stage).batches(0)[0].arrays
        found, _ = jax.jit(jax.vmap(step.gradients, (None, None, 0), axis_name=AXIS))(trained, {}, batch)
        return np.float64(ravel_pytree(found)[0])

    learner, state, stage = prepared(old, devices, method="agem", batch_size=3, epochs=30, learning_rate=0.01)
    trainer = Trainer(
        learner.lesson(state, stage), state, learner.config, learner.devices, "", lambda *line: None
    )
    list(trainer.run(lambda epoch: None))
    trained = jax.device_get(trainer.params)
    state = METHODS["agem"].consolidate(learner, state.with_arrays(params=trained), stage)
    stage = Stage(1, [Task("new", "new", new)], seed=0)
    _, found, *_ = first_update(learner, learner.prepare(state, stage), stage)

    plain, reference = gradient(new), gradient(old)
    assert plain @ reference < 0
    expected = plain - plain @ reference / (reference @ reference) * reference
    np.testing.assert_allclose(ravel_pytree(found)[0], expected / max(np.linalg.norm(expected), 1), atol=1e-5)
