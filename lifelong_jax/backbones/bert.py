"""BERT's encoder (Devlin et al. 2019). Axes: as in `layers`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
from flax import linen as nn

from lifelong_jax.backbones.interface import Encoder, Source
from lifelong_jax.backbones.layers import Architecture
from lifelong_jax.errors import UserError


class BERT(Encoder):
    prefix = "bert."
    block_names: ClassVar[Mapping[str, Sequence[str]]] = {
        "attention/qkv": [f"attention.self.{part}" for part in ("query", "key", "value")],
        "attention/out": ["attention.output.dense"],
        "attention_norm": ["attention.output.LayerNorm"],
        "mlp/up": ["intermediate.dense"],
        "mlp/down": ["output.dense"],
        "mlp_norm": ["output.LayerNorm"],
    }

    @classmethod
    def architecture_of(cls, config: Mapping[str, Any]) -> Architecture:
        if (kind := config.get("position_embedding_type", "absolute")) != "absolute":
            raise UserError(f"A BERT whose position_embedding_type is {kind} is not implemented.")
        return super().architecture_of(config)

    @nn.nowrap
    def sources(self) -> dict[str, Source]:
        return super().sources() | {"segment": Source(("embeddings.token_type_embeddings.weight",), row=0)}

    def embed(self, tokens_RL: jax.Array, positions_RL: jax.Array) -> jax.Array:
        tokens_VD, positions_LD, segment_D = (self.weights(n) for n in ("tokens", "positions", "segment"))
        return tokens_VD[tokens_RL] + positions_LD[positions_RL] + segment_D
