"""The decoders and BERT against PyTorch: recorded values always, and live where torch is installed.

`python -m tests.lamal.test_parity` records the values again.
"""

import json
import os
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from safetensors.numpy import load_file

from lamal_jax.decoding.decoder import Decoder, Request
from lifelong_jax.backbones import head, huggingface
from lifelong_jax.backbones.interface import CausalLM, Encoder
from lifelong_jax.devices import Devices
from lifelong_jax.errors import UserError
from tests import tiny

RECORDED = Path(__file__).with_name("pytorch_values.json")
TOKENS = [464, 290, 17, 655, 318, 257, 3, 290, 612, 13]
REAL = {
    "gpt2": "openai-community/gpt2",
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
_STRETCHED = {"factor": 8.0, "original_max_position_embeddings": 32}
LLAMAS = {
    "llama": {},
    "llama3": {
        "tie_word_embeddings": False,
        "rope_scaling": {"rope_type": "llama3", "low_freq_factor": 0.3, "high_freq_factor": 4.0} | _STRETCHED,
    },
    "biased": {"attention_bias": True, "mlp_bias": True, "rope_scaling": {"type": "linear", "factor": 4.0}},
    "ungrouped": {"num_key_value_heads": 4, "rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
    "qwen2": {"model_type": "qwen2", "rope_theta": 100.0, "rope_scaling": {"type": "yarn"} | _STRETCHED},
    "qwen3": {"model_type": "qwen3", "head_dim": 16, "tie_word_embeddings": False},
}
downloads = pytest.mark.skipif(not os.environ.get("LIFELONG_TEST_PRETRAINED"), reason="downloads a model")
DECODERS = ["tiny", *LLAMAS, *(pytest.param(name, marks=downloads) for name in REAL)]


def decoder(name, folder):
    """A hub name or a new folder, and whether gradients are compared too."""
    if name in REAL:
        return REAL[name], name == "smollm2"
    return str(tiny.write_llama(folder, **LLAMAS[name]) if name in LLAMAS else tiny.write_gpt2(folder)), True


def probes(array):
    """A few numbers that depend on every element, and on its place."""
    directions = np.random.default_rng(0).normal(size=(2, array.size)) / np.sqrt(array.size)
    return [float(np.linalg.norm(array)), *(directions @ np.ravel(array)).tolist()]


def torch_decoder(model, gradients):
    import torch
    from transformers import AutoModelForCausalLM

    network, tokens = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32), torch.tensor([TOKENS])
    output = network(tokens, labels=tokens)
    greedy = network.generate(tokens, max_new_tokens=12, do_sample=False, eos_token_id=None)
    values = {"logits": output.logits[0].detach().numpy(), "greedy": greedy[0, len(TOKENS) :].tolist()}
    if gradients:
        output.loss.backward()
        values["gradients"] = {
            name.removeprefix(f"{network.base_model_prefix}."): p.grad.numpy()
            for name, p in network.named_parameters()
        }
    return values


def our_decoder(model, gradients):
    *_, network, params = huggingface.read(model, CausalLM)
    tokens = jnp.array(TOKENS)
    size = len(params["tokens"])

    def hidden(params):
        return network.apply({"params": params}, tokens[None], jnp.arange(len(tokens))[None])[0]

    def loss(params):
        weights = jnp.full((1, len(tokens) - 1), 1 / (len(tokens) - 1))
        table = network.output_table(params)
        return head.cross_entropy(hidden(params)[:, :-1], table, tokens[None, 1:], weights, size)[0]

    values = {
        "logits": np.asarray(head.logits(jax.jit(hidden)(params)[0], network.output_table(params), size)),
        "greedy": Decoder(network, size, -1, Devices.first(1)).generate(params, [Request(TOKENS, 12)], 1)[0],
    }
    if gradients:
        named = huggingface.named_weights(network, jax.jit(jax.grad(loss))(params))
        values["gradients"] = {name.removeprefix(network.prefix): grad for name, grad in named.items()}
    return values


def torch_bert(model):
    import torch
    from transformers import BertModel

    network = BertModel.from_pretrained(model, add_pooling_layer=False).eval()
    return network(torch.tensor([TOKENS])).last_hidden_state[0, 0].detach().numpy()


def our_bert(model):
    *_, network, params = huggingface.read(model, Encoder)
    return jax.jit(network.hidden_states)(params, jnp.array([TOKENS + [Encoder.padding] * 5]))[0, 0]


@pytest.mark.parametrize("kind", [CausalLM, Encoder])
def test_weights_go_out_as_they_came_in(kind, tiny_gpt2, tiny_bert):
    folder = Path(tiny_gpt2 if kind is CausalLM else tiny_bert)
    *_, network, params = huggingface.read(str(folder), kind)
    theirs, ours = load_file(folder / "model.safetensors"), huggingface.named_weights(network, params)
    assert len(ours) == len(theirs)
    for name, weight in theirs.items():
        np.testing.assert_array_equal(
            ours[network.prefix + name], weight[:1] if "token_type" in name else weight
        )


@pytest.mark.parametrize(
    "feature",
    [
        {"model_type": "qwen2", "use_sliding_window": True},
        {"hidden_act": "mish"},
        {"partial_rotary_factor": 0.5},
        {"quantization_config": {"quant_method": "gptq"}},
        {"rope_scaling": {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0] * 4}},
        {"model_type": "mistral"},
    ],
)
def test_a_feature_that_is_not_implemented_is_refused_by_name(feature, tmp_path):
    named = "use_sliding_window|mish|partial_rotary_factor|quantization_config|longrope|not a mistral"
    with pytest.raises(UserError, match=named):
        huggingface.read(str(tiny.write_llama(tmp_path, **feature)), CausalLM)


def condensed(values):
    logits = values["logits"]
    return {
        "logits": logits[:, :: logits.shape[1] // 6].round(5).tolist(),
        "greedy": values["greedy"],
        "gradients": {name: probes(grad) for name, grad in values.get("gradients", {}).items()},
    }


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_matches_recorded_pytorch(name, tmp_path):
    theirs = json.loads(RECORDED.read_text())[name]
    ours = condensed(our_decoder(decoder(name, tmp_path)[0], gradients=name not in REAL))
    np.testing.assert_allclose(ours["logits"], theirs["logits"], atol=1e-3, rtol=0)
    assert ours["greedy"] == theirs["greedy"]
    assert ours["gradients"].keys() == theirs["gradients"].keys()
    for weight, expected in theirs["gradients"].items():
        np.testing.assert_allclose(ours["gradients"][weight], expected, atol=1e-6, rtol=1e-3, err_msg=weight)


def test_bert_matches_recorded_pytorch(tiny_bert):
    np.testing.assert_allclose(our_bert(tiny_bert), json.loads(RECORDED.read_text())["bert"], atol=1e-4)


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_matches_live_pytorch(name, tmp_path):
    pytest.importorskip("torch")
    model, gradients = decoder(name, tmp_path)
    ours, theirs = our_decoder(model, gradients), torch_decoder(model, gradients)
    np.testing.assert_allclose(ours["logits"], theirs["logits"], atol=1e-3, rtol=0)
    assert ours["greedy"] == theirs["greedy"]
    for weight, expected in theirs.get("gradients", {}).items():
        np.testing.assert_allclose(
            ours["gradients"][weight], expected, atol=1e-5 + 1e-3 * abs(expected).max(), err_msg=weight
        )


@downloads
def test_pretrained_bert_matches_live_pytorch():
    pytest.importorskip("torch")
    name = "google-bert/bert-base-uncased"
    np.testing.assert_allclose(our_bert(name), torch_bert(name), atol=1e-3)


@downloads
def test_bfloat16_changes_few_of_gpt2s_greedy_tokens():
    *_, backbone, params = huggingface.read(REAL["gpt2"], CausalLM)
    tokens, size = np.random.default_rng(0).integers(2000, size=(8, 64)), len(params["tokens"])

    def greedy(dtype):
        network = backbone.clone(dtype=dtype)
        hidden, _ = jax.jit(network.apply)({"params": params}, tokens, np.tile(np.arange(64), (8, 1)))
        table = head.output_table(jnp.asarray(params["tokens"]), size, dtype)
        return head.logits(hidden.reshape(tokens.size, -1), table, size).argmax(1)

    assert np.mean(greedy(jnp.bfloat16) != greedy(jnp.float32)) < 0.03


def test_chunked_head_matches_optax():
    keys = jax.random.split(jax.random.key(0), 4)
    hidden, table = jax.random.normal(keys[0], (4, 5, 8)), jax.random.normal(keys[1], (64, 8))
    targets = jax.random.randint(keys[2], (4, 5), 0, 50)
    weights = jax.random.uniform(keys[3], (4, 5)) * (jnp.arange(20) < 12).reshape(4, 5)

    def plain(hidden, table):
        losses = optax.softmax_cross_entropy_with_integer_labels(hidden @ table[:50].T, targets)
        return 3 * jnp.sum(weights * losses)

    def chunked(hidden, table):
        return 3 * head.cross_entropy(hidden, table, targets, weights, 50)[0]

    ours, theirs = (jax.value_and_grad(loss, (0, 1))(hidden, table) for loss in (chunked, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), ours, theirs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        recorded = {name: condensed(torch_decoder(model, False)) for name, model in REAL.items()}
        for name in ("tiny", *LLAMAS):
            recorded[name] = condensed(torch_decoder(*decoder(name, Path(scratch) / name)))
        recorded["bert"] = torch_bert(tiny.write_bert(Path(scratch) / "bert")).tolist()
    RECORDED.write_text(json.dumps(recorded) + "\n")
