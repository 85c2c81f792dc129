"""BERT's encoder (Devlin et al. 2019). Axes: as in `layers`."""

import itertools
from collections.abc import Mapping
from typing import Any

import jax
from flax import linen as nn

from lifelong_jax.backbones.interface import Encoder, Source, module_sources
from lifelong_jax.backbones.layers import Architecture, Attention, FeedForward, Layer


class Block(Layer):
    @nn.compact
    def __call__(self, x_RLD: jax.Array, mask_RLM: jax.Array) -> jax.Array:
        attended_RLD, _ = self.child(Attention, "attention")(x_RLD, mask_RLM, None, None)
        x_RLD = self.norm("attention_norm")(x_RLD + attended_RLD)
        return self.norm("mlp_norm")(x_RLD + self.child(FeedForward, "mlp")(x_RLD))


class BERT(Encoder):
    prefix = "bert."

    @classmethod
    def architecture_of(cls, config: Mapping[str, Any]) -> Architecture:
        return Architecture(
            layers=config["num_hidden_layers"],
            width=config["hidden_size"],
            heads=config["num_attention_heads"],
            hidden=config["intermediate_size"],
            positions=config["max_position_embeddings"],
            activation=config["hidden_act"],
            epsilon=config["layer_norm_eps"],
        )

    @nn.nowrap
    def sources(self) -> dict[str, Source]:
        block = {
            "attention/qkv": [f"attention.self.{part}" for part in ("query", "key", "value")],
            "attention/out": ["attention.output.dense"],
            "attention_norm": ["attention.output.LayerNorm"],
            "mlp/up": ["intermediate.dense"],
            "mlp/down": ["output.dense"],
            "mlp_norm": ["output.LayerNorm"],
        }
        sources = {
            "tokens": Source(("embeddings.word_embeddings.weight",)),
            "positions": Source(("embeddings.position_embeddings.weight",)),
            "segment": Source(("embeddings.token_type_embeddings.weight",), row=0),
        }
        for n, (ours, theirs) in itertools.product(range(self.architecture.layers), block.items()):
            sources |= module_sources(f"block_{n}/{ours}", *(f"encoder.layer.{n}.{one}" for one in theirs))
        return sources | module_sources("norm", "embeddings.LayerNorm")

    @nn.compact
    def __call__(self, tokens_RL: jax.Array) -> jax.Array:
        tokens_VD, positions_LD, segment_D = (self.weights(n) for n in ("tokens", "positions", "segment"))
        x_RLD = self.drop(
            self.norm("norm")(tokens_VD[tokens_RL] + positions_LD[: tokens_RL.shape[1]] + segment_D)
        )
        for number in range(self.architecture.layers):
            x_RLD = self.child(Block, f"block_{number}")(x_RLD, (tokens_RL != self.padding)[:, None])
        return x_RLD
