"""GPT-2 (Radford et al. 2019) over packed rows. Axes: as in `layers`."""

import itertools
from collections.abc import Mapping
from typing import Any

import jax
from flax import linen as nn

from lifelong_jax.backbones.interface import CausalLM, Source, module_sources, require
from lifelong_jax.backbones.layers import Architecture


class GPT2(CausalLM):
    prefix = "transformer."
    torch_class = "GPT2LMHeadModel"

    @classmethod
    def architecture_of(cls, config: Mapping[str, Any]) -> Architecture:
        require(
            config, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, tie_word_embeddings=True
        )
        return Architecture(
            layers=config["n_layer"],
            width=config["n_embd"],
            heads=config["n_head"],
            hidden=config["n_inner"] or 4 * config["n_embd"],
            positions=config["n_positions"],
            activation=config["activation_function"],
            epsilon=config["layer_norm_epsilon"],
        )

    @nn.nowrap
    def sources(self) -> dict[str, Source]:
        block = {
            "attention_norm": "ln_1",
            "attention/qkv": "attn.c_attn",
            "attention/out": "attn.c_proj",
            "mlp_norm": "ln_2",
            "mlp/up": "mlp.c_fc",
            "mlp/down": "mlp.c_proj",
        }
        sources = {"tokens": Source(("wte.weight",)), "positions": Source(("wpe.weight",))}
        for n, (ours, theirs) in itertools.product(range(self.architecture.layers), block.items()):
            sources |= module_sources(f"block_{n}/{ours}", f"h.{n}.{theirs}", linear=False)
        return sources | module_sources("norm", "ln_f")

    def embed(self, tokens_RL: jax.Array, positions_RL: jax.Array) -> jax.Array:
        return self.weights("tokens")[tokens_RL] + self.weights("positions")[positions_RL]
