"""BERT's encoder, and its weights' names in a Hugging Face model."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from lamal_jax.layers import Architecture, Attention, FeedForward, Layer
from lamal_jax.pretrained import Weights
from lifelong_jax.step import Tree

PADDING = -1


class Block(Layer):
    @nn.compact
    def __call__(self, x_RLD: jax.Array, mask_RLM: jax.Array) -> jax.Array:
        attended_RLD, _ = self.child(Attention, "attention")(x_RLD, mask_RLM, None, None)
        x_RLD = self.norm("attention_norm")(x_RLD + attended_RLD)
        return self.norm("mlp_norm")(x_RLD + self.child(FeedForward, "mlp")(x_RLD))


class BERT(Layer):
    @nn.compact
    def __call__(self, tokens_RL: jax.Array) -> jax.Array:
        """The last hidden state at each row's first token, CLS."""
        tokens_VD, positions_LD, segment_D = (self.weights(n) for n in ("tokens", "positions", "segment"))
        x_RLD = self.drop(
            self.norm("norm")(tokens_VD[tokens_RL] + positions_LD[: tokens_RL.shape[1]] + segment_D)
        )
        for number in range(self.architecture.layers):
            x_RLD = self.child(Block, f"block_{number}")(x_RLD, (tokens_RL != PADDING)[:, None])
        return x_RLD[:, 0].astype(np.float32)


def architecture(config: Mapping[str, Any]) -> Architecture:
    return Architecture(
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        hidden=config["intermediate_size"],
        positions=config["max_position_embeddings"],
        activation=config["hidden_act"],
        epsilon=config["layer_norm_eps"],
    )


def params(weights: Mapping[str, np.ndarray], layers: int) -> Tree:
    # The original checkpoints name a norm's weights gamma and beta.
    named = Weights(
        (key.replace(".gamma", ".weight").replace(".beta", ".bias"), value) for key, value in weights.items()
    )

    def dense(*names: str) -> Tree:
        return {
            "kernel": np.ascontiguousarray(np.concatenate([named[f"{name}.weight"] for name in names]).T),
            "bias": np.concatenate([named[f"{name}.bias"] for name in names]),
        }

    def norm(name: str) -> Tree:
        return {"scale": named[f"{name}.LayerNorm.weight"], "bias": named[f"{name}.LayerNorm.bias"]}

    def block(name: str) -> Tree:
        projections = (f"{name}.attention.self.{part}" for part in ("query", "key", "value"))
        return {
            "attention": {"qkv": dense(*projections), "out": dense(f"{name}.attention.output.dense")},
            "attention_norm": norm(f"{name}.attention.output"),
            "mlp": {"up": dense(f"{name}.intermediate.dense"), "down": dense(f"{name}.output.dense")},
            "mlp_norm": norm(f"{name}.output"),
        }

    return {
        "tokens": named["embeddings.word_embeddings.weight"],
        "positions": named["embeddings.position_embeddings.weight"],
        "segment": named["embeddings.token_type_embeddings.weight"][0],
        "norm": norm("embeddings"),
        **{f"block_{number}": block(f"encoder.layer.{number}") for number in range(layers)},
    }
