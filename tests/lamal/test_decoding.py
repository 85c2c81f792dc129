import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lamal_jax.decoding import decoder
from lamal_jax.decoding.decoder import Decoder, Request
from lamal_jax.decoding.sampling import choose
from lamal_jax.tasks import Example
from lifelong_jax.backbones import head
from lifelong_jax.devices import Devices

ROW = Example("a", "b", ("c",))


@pytest.fixture(scope="module")
def model(prepared):
    learner, state, _ = prepared([ROW])
    return learner.model(state), state.params


def requests(count):
    rng = np.random.default_rng(0)
    lengths = [*rng.integers(1, 40, count - 1), 150]
    return [
        Request(rng.integers(1, 700, n).tolist(), int(rng.integers(1, 9)), seed)
        for seed, n in enumerate(lengths)
    ]


def test_greedy_output_equals_decoding_without_a_cache(model):
    model, params = model
    asked = requests(301)
    # A token that this random model often writes stands in for EOS, so that rows end at different times.
    eos = np.bincount(np.concatenate(model.decoder.generate(params, asked, 1))).argmax()
    outputs = Decoder(model.backbone, model.vocabulary.outputs, eos, model.decoder.devices).generate(
        params, asked, 1
    )

    tokens = np.zeros((len(asked), 160), np.int32)
    for row, request, output in zip(tokens, asked, outputs, strict=True):
        row[: len(request.prompt) + len(output)] = [*request.prompt, *output]
    hidden, _ = jax.jit(model.backbone.apply)(
        {"params": params}, tokens, np.tile(np.arange(160), (len(asked), 1))
    )
    best = np.asarray(hidden @ params["tokens"][: model.vocabulary.outputs].T).argmax(-1)
    for row, request, output in zip(best, asked, outputs, strict=True):
        assert output == row[len(request.prompt) - 1 :][: len(output)].tolist()
        assert eos not in output[:-1]
        assert output[-1] == eos or len(output) == request.most_tokens
    assert any(len(output) < request.most_tokens for request, output in zip(asked, outputs, strict=True))


def test_samples_depend_on_neither_devices_nor_neighbours(model):
    model, params = model
    asked = requests(71)[:-1]
    alone = model.decoder.generate(params, asked, 20)
    spread = Decoder(model.backbone, model.vocabulary.outputs, model.vocabulary.eos, Devices.first())
    assert spread.generate(params, asked[::-1], 20)[::-1] == alone
    assert model.decoder.generate(params, [request._replace(seed=999) for request in asked], 20) != alone


def test_a_long_row_does_not_hold_up_the_others(model, monkeypatch):
    model, params = model
    finished, advance = [], decoder._RunningBatch.advance
    monkeypatch.setattr(
        decoder._RunningBatch, "advance", lambda *args: finished.append(advance(*args)) or finished[-1]
    )
    model.decoder.generate(params, [Request([5], 60), *[Request([5], 2)] * 600], 1)
    assert 0 in finished[-1]  # Every later request took its turn while the first was still being written.


@pytest.mark.parametrize("top_k", [0, 1, 3, 20])
def test_draws_follow_the_softmax_of_the_top_k(top_k):
    logits = 2 * np.random.default_rng(0).normal(size=192)
    logits[150:] = -np.inf
    expected = np.exp(logits) * (logits >= np.sort(logits)[-top_k])
    keys = jax.random.split(jax.random.key(0), 20_000)
    drawn = np.bincount(
        jax.jit(jax.vmap(lambda key: choose(jnp.array(logits), key, top_k)))(keys), minlength=192
    )
    assert not drawn[expected == 0].any()
    np.testing.assert_allclose(drawn / len(keys), expected / expected.sum(), atol=0.01)


def test_gen_and_task_tokens_are_never_predicted(model):
    model, params = model
    logits = head.logits(jnp.ones((1, 32)), params["tokens"], model.vocabulary.outputs)[0]
    assert np.isfinite(logits[model.vocabulary.ans])
    assert np.isneginf(logits[model.vocabulary.gen :]).all()
