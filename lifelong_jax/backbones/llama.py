"""The Llama family, which SmolLM2 belongs to, and Qwen 2 and 3. Axes: as in `layers`."""

import itertools
from collections.abc import Mapping
from typing import Any

import jax
from flax import linen as nn

from lifelong_jax.backbones.interface import CausalLM, Source, require
from lifelong_jax.backbones.layers import Architecture
from lifelong_jax.backbones.rotary import Rotary

_QKV = tuple(f"self_attn.{part}_proj" for part in "qkv")
_DENSE = {
    "attention/qkv": _QKV,
    "attention/out": ("self_attn.o_proj",),
    "mlp/up": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp/down": ("mlp.down_proj",),
}
_NORMS = {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}
_HEAD_NORMS = {"attention/query_norm": "self_attn.q_norm", "attention/key_norm": "self_attn.k_norm"}


class Llama(CausalLM):
    prefix = "model."
    torch_class = "LlamaForCausalLM"
    has_dropout = False

    @classmethod
    def extras_of(cls, config: Mapping[str, Any]) -> set[str]:
        """The dense layers of a block that have a bias, and its `_HEAD_NORMS` if it has them."""
        return {name for name in _DENSE if config.get(f"{name.partition('/')[0]}_bias")}

    @classmethod
    def architecture_of(cls, config: Mapping[str, Any]) -> Architecture:
        require(config, use_sliding_window=False, rope_interleaved=False, quantization_config=None)
        width, heads = config["hidden_size"], config["num_attention_heads"]
        head_width, positions = config.get("head_dim") or width // heads, config["max_position_embeddings"]
        return Architecture(
            layers=config["num_hidden_layers"],
            width=width,
            heads=heads,
            hidden=config["intermediate_size"],
            positions=positions,
            activation=config["hidden_act"],
            epsilon=config["rms_norm_eps"],
            queries_per_key=heads // (config["num_key_value_heads"] or heads),
            own_head_width=head_width,
            gated=True,
            rms_norm=True,
            rotary=Rotary.of(config["rope_parameters"], head_width, positions),
            tied=config["tie_word_embeddings"],
            extras=frozenset(cls.extras_of(config)),
        )

    @nn.nowrap
    def sources(self) -> dict[str, Source]:
        size = self.architecture
        sources = {"tokens": Source(("embed_tokens.weight",)), "norm/scale": Source(("norm.weight",))}
        if not size.tied:
            sources["output"] = Source(("lm_head.weight",), prefixed=False)
        norms = _NORMS | {ours: theirs for ours, theirs in _HEAD_NORMS.items() if ours in size.extras}
        for n, (ours, name) in itertools.product(range(size.layers), norms.items()):
            sources[f"block_{n}/{ours}/scale"] = Source((f"layers.{n}.{name}.weight",))
        for n, (ours, theirs) in itertools.product(range(size.layers), _DENSE.items()):
            shares = (size.queries_per_key, 1, 1) if theirs == _QKV else ()
            for leaf, kind in [("kernel", "weight"), *([("bias", "bias")] if ours in size.extras else [])]:
                names = tuple(f"layers.{n}.{one}.{kind}" for one in theirs)
                sources[f"block_{n}/{ours}/{leaf}"] = Source(names, leaf == "kernel", shares=shares)
        return sources

    def embed(self, tokens_RL: jax.Array, positions_RL: jax.Array) -> jax.Array:
        return self.weights("tokens")[tokens_RL]


class Qwen2(Llama):
    torch_class = "Qwen2ForCausalLM"

    @classmethod
    def extras_of(cls, config: Mapping[str, Any]) -> set[str]:
        return {"attention/qkv"}


class Qwen3(Llama):
    torch_class = "Qwen3ForCausalLM"

    @classmethod
    def extras_of(cls, config: Mapping[str, Any]) -> set[str]:
        return {*_HEAD_NORMS, *(("attention/qkv", "attention/out") if config["attention_bias"] else ())}
