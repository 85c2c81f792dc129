"""The transformer parts that the families share.

Axes: R rows, L positions, M attended positions, D width, H heads, K head width.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from lifelong_jax.backbones.matmul import matmul, precision_of
from lifelong_jax.errors import unknown
from lifelong_jax.training.dropout import dropout

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu_new": nn.gelu,
    "gelu_fast": nn.gelu,
    "gelu_pytorch_tanh": nn.gelu,
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,  # On a CPU, `nn.gelu`'s erfc is slower.
    "relu": nn.relu,
}


@dataclass(frozen=True)
class Architecture:
    """A transformer's sizes."""

    layers: int
    width: int
    heads: int
    hidden: int  # The width inside the feed-forward layer.
    positions: int  # The longest sequence.
    activation: str
    epsilon: float  # Added to the variance in each norm.

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise unknown("activation", self.activation, ACTIVATIONS)


class KeyValues(NamedTuple):
    """One layer of a KV cache."""

    keys_RHMK: jax.Array
    values_RHMK: jax.Array


class Layer(nn.Module):
    """Weights are float32; `dtype` is that of the arithmetic. Dropout is off at a rate of 0."""

    architecture: Architecture
    dtype: Any = jnp.float32
    dropout: float = 0.0

    def child(self, kind: type[Layer], name: str) -> Any:
        return kind(self.architecture, self.dtype, self.dropout, name=name)

    def weights(self, name: str) -> Any:
        return self.get_variable("params", name)

    def dense(self, x: jax.Array, name: str) -> jax.Array:
        weights = self.weights(name)
        y_SO = matmul(x.reshape(-1, x.shape[-1]).astype(self.dtype), weights["kernel"])
        return (y_SO + weights["bias"]).astype(self.dtype).reshape(*x.shape[:-1], -1)

    def norm(self, name: str) -> nn.LayerNorm:
        return nn.LayerNorm(self.architecture.epsilon, dtype=self.dtype, name=name)

    def drop(self, x: jax.Array) -> jax.Array:
        if not self.dropout:
            return x
        return dropout(x, self.dropout, jax.random.key_data(self.make_rng("dropout"))[0])


class Attention(Layer):
    @nn.compact
    def __call__(
        self,
        x_RLD: jax.Array,
        mask_RLM: jax.Array,
        cache: KeyValues | None,
        positions_RL: jax.Array | None,
        bias_HLM: jax.Array | None = None,
    ) -> tuple[jax.Array, KeyValues]:
        """With a cache, each row brings one token, which is written at its position."""
        (rows, length, width), heads = x_RLD.shape, self.architecture.heads
        projected = self.dense(x_RLD, "qkv").reshape(rows, length, 3, heads, width // heads)
        queries_RHLK, *new = projected.transpose(2, 0, 3, 1, 4)
        seen = KeyValues(*new)
        if cache is not None and positions_RL is not None:
            at = (jnp.arange(rows), slice(None), positions_RL[:, 0])
            seen = jax.tree.map(lambda old, one: old.at[at].set(one[:, :, 0]), cache, seen)
        einsum = functools.partial(jnp.einsum, precision=precision_of(queries_RHLK))
        scores_RHLM = einsum("rhlk,rhmk->rhlm", queries_RHLK * (width // heads) ** -0.5, seen.keys_RHMK)
        if bias_HLM is not None:
            scores_RHLM += bias_HLM
        scores_RHLM = jnp.where(mask_RLM[:, None], scores_RHLM.astype(jnp.float32), -1e30)
        weights_RHLM = self.drop(nn.softmax(scores_RHLM).astype(self.dtype))
        mixed_RLHK = einsum("rhlm,rhmk->rlhk", weights_RHLM, seen.values_RHMK)
        return self.drop(self.dense(mixed_RLHK.reshape(x_RLD.shape), "out")), seen


class FeedForward(Layer):
    @nn.compact
    def __call__(self, x_RLD: jax.Array) -> jax.Array:
        hidden = ACTIVATIONS[self.architecture.activation](self.dense(x_RLD, "up"))
        return self.drop(self.dense(hidden, "down"))


class EncoderBlock(Layer):
    """A transformer layer whose norms come after each sum."""

    @nn.compact
    def __call__(self, x_RLD: jax.Array, mask_RLM: jax.Array, bias_HLM: jax.Array | None) -> jax.Array:
        attended_RLD, _ = self.child(Attention, "attention")(x_RLD, mask_RLM, None, None, bias_HLM)
        x_RLD = self.norm("attention_norm")(x_RLD + attended_RLD)
        return self.norm("mlp_norm")(x_RLD + self.child(FeedForward, "mlp")(x_RLD))


def compute_dtype(precision: str, platform: str) -> Any:
    """The `auto` precision is float32 on a CPU and bfloat16 on an accelerator."""
    if precision == "auto":
        precision = "float32" if platform == "cpu" else "bfloat16"
    return jnp.dtype(precision)


def segment_mask(positions_RL: jax.Array) -> jax.Array:
    """A token at position p sees itself and the p tokens before it: its own example so far."""
    column_L = jnp.arange(positions_RL.shape[1])
    distance_LM = column_L[:, None] - column_L
    return (distance_LM >= 0) & (distance_LM <= positions_RL[..., None])
