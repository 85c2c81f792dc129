"""The fused, packed network against a literal loop over the paper's equations."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cl_lstm_jax.network.tagger import Tagger
from cl_lstm_jax.text.lanes import arrange, pack
from cl_lstm_jax.text.lexicon import Encoded

HIDDEN, WIDTH = 3, 4
LENGTHS = np.array([4, 2, 1])


def literal_states(cell, sharing, x_TE):
    """Eq. 5 to 11 for one utterance in one direction: [time, module, hidden]."""
    modules = [cell[f"module_{j}"] for j in range(len(cell))]

    def link(owner, name, other, h):
        name = f"{name}_{other}" if sharing == "pairs" and name != "own" else name
        return h @ modules[owner][f"{name}_kernel"] + modules[owner][f"{name}_bias"]

    def advance(state, x):
        (h, c), new_h, new_c = state, [], []
        for j, module in enumerate(modules):
            gates = x @ module["input_kernel"] + link(j, "own", j, h[j])
            if sharing != "none":
                gates += sum(link(j, "collect", i, h[i]) for i in range(j))
                gates += sum(link(later, "broadcast", j, h[later]) for later in range(j + 1, len(modules)))
            f, i, o, candidate = jnp.split(gates, 4)
            new_c.append(jax.nn.sigmoid(f) * c[j] + jax.nn.sigmoid(i) * jnp.tanh(candidate))
            new_h.append(jax.nn.sigmoid(o) * jnp.tanh(new_c[j]))
        return (new_h, new_c), jnp.stack(new_h)

    zeros = [jnp.zeros(HIDDEN)] * len(modules)
    return jax.lax.scan(advance, (zeros, zeros), x_TE)[1]


def literal_logits(params, sharing, x_NE, only_module=None):
    def head(name, *states):
        return jnp.concatenate(states, -1) @ params[name]["kernel"] + params[name]["bias"]

    tags, intents, chosen = [], [], slice(only_module, None if only_module is None else only_module + 1)
    for x_TE in jnp.split(x_NE, LENGTHS.cumsum()[:-1]):
        forward = literal_states(params["forward"], sharing, x_TE)[:, chosen].sum(1)
        backward = literal_states(params["backward"], sharing, x_TE[::-1])[:, chosen].sum(1)
        tags.append(head("slot_head", forward, backward[::-1]))
        intents.append(head("intent_head", forward[-1], backward[-1]))
    return jnp.concatenate(tags), jnp.stack(intents)


def case(modules, sharing, lanes=2):
    """Random weights and inputs, and the fused network as a function of them."""
    tokens, rng = LENGTHS.sum(), np.random.default_rng(0)
    rows = Encoded(
        np.arange(tokens)[:, None], np.zeros(tokens, int), LENGTHS, LENGTHS.cumsum() - LENGTHS, LENGTHS
    )
    layout = arrange(np.arange(len(LENGTHS))[None], LENGTHS, lanes)
    packed, (_, time, lane) = jax.tree.map(lambda array: array[0], pack(rows, layout)), layout.cells(LENGTHS)
    tagger, x_NE = Tagger(HIDDEN, modules, sharing, tags=5, intents=2), rng.normal(size=(tokens, WIDTH))
    shapes = jax.eval_shape(tagger.init, jax.random.key(0), x_NE[packed.features_TRF[..., 0]], packed)[
        "params"
    ]

    def fused(params, x_NE, only_module=None):
        x_TRE = x_NE[packed.features_TRF[..., 0]]
        tags, intents = tagger.apply({"params": params}, x_TRE, packed, only_module=only_module)
        return tags[time, lane], intents

    return jax.tree.map(lambda leaf: 0.5 * rng.normal(size=leaf.shape), shapes), x_NE, fused


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.mark.parametrize(("modules", "sharing"), [(1, "none"), (2, "none"), (3, "shared"), (3, "pairs")])
def test_outputs_and_gradients_equal_the_literal_loop(modules, sharing):
    params, x_NE, fused = case(modules, sharing)

    def outputs_and_gradients(network):
        def objective(params, x_NE):
            logits = network(params, x_NE)
            return sum(jnp.sin(part).sum() for part in logits), logits

        return jax.jit(jax.grad(objective, (0, 1), has_aux=True))(params, x_NE)

    expected = outputs_and_gradients(lambda params, x_NE: literal_logits(params, sharing, x_NE))
    chex.assert_trees_all_close(outputs_and_gradients(fused), expected, atol=2e-5)


def test_one_module_alone_equals_the_literal_loop():
    params, x_NE, fused = case(2, "shared", lanes=1)
    expected = jax.jit(lambda: literal_logits(params, "shared", x_NE, only_module=1))()
    chex.assert_trees_all_close(jax.jit(lambda: fused(params, jnp.asarray(x_NE), 1))(), expected, atol=1e-5)


@pytest.mark.parametrize(("sharing", "matrices"), [("none", 0), ("shared", 2), ("pairs", 4)])
def test_the_third_module_has_the_papers_number_of_links(sharing, matrices):
    module = case(3, sharing)[0]["forward"]["module_2"]
    assert sum(leaf.shape == (HIDDEN, 4 * HIDDEN) for leaf in module.values()) == 1 + matrices
