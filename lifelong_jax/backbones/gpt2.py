"""GPT-2 (Radford et al. 2019) over packed rows. Axes: as in `layers`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from lifelong_jax.backbones.interface import CausalLM, Source, module_sources
from lifelong_jax.backbones.layers import Architecture, Attention, FeedForward, KeyValues, Layer, segment_mask
from lifelong_jax.errors import UserError


class Block(Layer):
    @nn.compact
    def __call__(
        self, x_RLD: jax.Array, mask_RLM: jax.Array, cache: KeyValues | None, positions_RL: jax.Array
    ) -> tuple[jax.Array, KeyValues]:
        attention = self.child(Attention, "attention")
        attended_RLD, seen = attention(self.norm("attention_norm")(x_RLD), mask_RLM, cache, positions_RL)
        x_RLD += attended_RLD
        return x_RLD + self.child(FeedForward, "mlp")(self.norm("mlp_norm")(x_RLD)), seen


class GPT2(CausalLM):
    prefix = "transformer."
    torch_class = "GPT2LMHeadModel"
    token_tables = ("tokens",)

    @classmethod
    def architecture_of(cls, config: Mapping[str, Any]) -> Architecture:
        usual = {
            "scale_attn_weights": True,
            "scale_attn_by_inverse_layer_idx": False,
            "tie_word_embeddings": True,
        }
        for field, value in usual.items():
            if config.get(field, value) != value:
                raise UserError(f"GPT-2 models with {field}={config[field]} are not supported.")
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

    @nn.compact
    def __call__(
        self, tokens_RL: jax.Array, positions_RL: jax.Array, kv_cache: Sequence[KeyValues] | None = None
    ) -> tuple[jax.Array, list[KeyValues]]:
        table_VD = self.weights("tokens")
        # The residual stream stays float32: GPT-2's grows large, and bfloat16 would round updates away.
        x_RLD = table_VD[tokens_RL] + self.weights("positions")[positions_RL]
        x_RLD = self.drop(x_RLD)
        if kv_cache is None:
            mask_RLM = segment_mask(positions_RL)
        else:
            mask_RLM = jnp.arange(kv_cache[0].keys_RHMK.shape[2]) <= positions_RL[..., None]
        seen = []
        for number in range(self.architecture.layers):
            block = self.child(nn.remat(Block) if self.remat else Block, f"block_{number}")
            x_RLD, key_values = block(x_RLD, mask_RLM, kv_cache[number] if kv_cache else None, positions_RL)
            seen.append(key_values)
        return self.norm("norm")(x_RLD), seen
