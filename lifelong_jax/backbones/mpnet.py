"""MPNet's encoder (Song et al. 2020): BERT's, with a bias for relative positions. Axes: as in `layers`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import jax
import numpy as np
from flax import linen as nn

from lifelong_jax.backbones.interface import Encoder, Source
from lifelong_jax.backbones.layers import Architecture

_FIRST_POSITION = 2  # The table's rows before it are for padding.
# Each direction has 16 buckets: the 8 nearest distances, and 8 that widen up to a distance of 128.
_BUCKET_STARTS = np.array([*range(8), 8, 12, 16, 23, 32, 46, 64, 91])


class MPNet(Encoder):
    prefix = "mpnet."
    block_names: ClassVar[Mapping[str, Sequence[str]]] = {
        "attention/qkv": [f"attention.attn.{part}" for part in "qkv"],
        "attention/out": ["attention.attn.o"],
        "attention_norm": ["attention.LayerNorm"],
        "mlp/up": ["intermediate.dense"],
        "mlp/down": ["output.dense"],
        "mlp_norm": ["output.LayerNorm"],
    }

    @classmethod
    def architecture_of(cls, config: Mapping[str, Any]) -> Architecture:
        size = super().architecture_of(config)
        return replace(size, positions=size.positions - _FIRST_POSITION)

    @nn.nowrap
    def sources(self) -> dict[str, Source]:
        return super().sources() | {"relative": Source(("encoder.relative_attention_bias.weight",))}

    def embed(self, tokens_RL: jax.Array, positions_RL: jax.Array) -> jax.Array:
        return self.weights("tokens")[tokens_RL] + self.weights("positions")[positions_RL + _FIRST_POSITION]

    def attention_bias(self, length: int) -> jax.Array:
        ahead_LM = np.arange(length) - np.arange(length)[:, None]
        bucket_LM = np.searchsorted(_BUCKET_STARTS, abs(ahead_LM), side="right") - 1
        return self.weights("relative").T[:, bucket_LM + len(_BUCKET_STARTS) * (ahead_LM > 0)]
