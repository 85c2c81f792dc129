"""The transformer parts that the families share.

Axes: R rows, L positions, M attended positions, D width, H heads, G heads of keys and values, K head width.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from lifelong_jax.backbones.matmul import matmul, precision_of
from lifelong_jax.backbones.rotary import Rotary
from lifelong_jax.errors import unknown
from lifelong_jax.training.dropout import dropout

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu_new": nn.gelu,
    "gelu_fast": nn.gelu,
    "gelu_pytorch_tanh": nn.gelu,
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,  # On a CPU, `nn.gelu`'s erfc is slower.
    "relu": nn.relu,
    "silu": nn.silu,
}
LORA_SCALE = 2  # Multiplies a LoRA's product. In PEFT's terms, alpha is this times the rank.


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
    queries_per_key: int = 1  # How many heads share one head of keys and values.
    own_head_width: int = 0  # If it is not the width over the heads.
    gated: bool = False  # Whether the feed-forward layer multiplies its activation by a second product.
    rms_norm: bool = False
    rotary: Rotary | None = None
    tied: bool = True  # Whether the token table also gives the logits.
    extras: frozenset[str] = frozenset()  # Which of a family's optional weights this model has.

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise unknown("activation", self.activation, ACTIVATIONS)

    @property
    def head_width(self) -> int:
        return self.own_head_width or self.width // self.heads

    @property
    def kv_heads(self) -> int:
        return self.heads // self.queries_per_key


class KeyValues(NamedTuple):
    """One layer of a KV cache."""

    keys_RGMK: jax.Array
    values_RGMK: jax.Array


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
        """The layer of that name, with its bias and its LoRA if it has them."""
        weights, x_SI = self.weights(name), x.reshape(-1, x.shape[-1]).astype(self.dtype)
        y_SO = matmul(x_SI, weights["kernel"])
        if "lora_a" in weights:
            y_SO += matmul(
                (LORA_SCALE * matmul(x_SI, weights["lora_a"])).astype(self.dtype), weights["lora_b"]
            )
        if "bias" in weights:
            y_SO += weights["bias"]
        return y_SO.astype(self.dtype).reshape(*x.shape[:-1], -1)

    def norm(self, name: str) -> nn.Module:
        kind = nn.RMSNorm if self.architecture.rms_norm else nn.LayerNorm
        return kind(self.architecture.epsilon, dtype=self.dtype, name=name)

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
        (rows, length, _), size = x_RLD.shape, self.architecture
        projected = self.dense(x_RLD, "qkv").reshape(rows, length, -1, size.head_width).swapaxes(1, 2)
        queries_RHLK, keys_RGLK, values_RGLK = jnp.split(
            projected, (size.heads, size.heads + size.kv_heads), 1
        )
        if self.has_variable("params", "query_norm"):
            queries_RHLK, keys_RGLK = self.norm("query_norm")(queries_RHLK), self.norm("key_norm")(keys_RGLK)
        if size.rotary and positions_RL is not None:
            queries_RHLK, keys_RGLK = size.rotary.turn(positions_RL, queries_RHLK, keys_RGLK)
        seen = KeyValues(keys_RGLK, values_RGLK)
        if cache is not None and positions_RL is not None:
            at = (jnp.arange(rows), slice(None), positions_RL[:, 0])
            seen = jax.tree.map(lambda old, one: old.at[at].set(one[:, :, 0]), cache, seen)

        def grouped(spec: str, array: jax.Array, shared_RGMK: jax.Array) -> jax.Array:
            """The heads that share keys stand one after another along L, so that nothing is repeated."""
            stacked = array.reshape(rows, size.kv_heads, -1, array.shape[-1])
            product = jnp.einsum(spec, stacked, shared_RGMK, precision=precision_of(array))
            return product.reshape(rows, size.heads, length, -1)

        scores_RHLM = grouped("rglk,rgmk->rglm", queries_RHLK * size.head_width**-0.5, seen.keys_RGMK)
        if bias_HLM is not None:
            scores_RHLM += bias_HLM
        scores_RHLM = jnp.where(mask_RLM[:, None], scores_RHLM.astype(jnp.float32), -1e30)
        weights_RHLM = self.drop(nn.softmax(scores_RHLM).astype(self.dtype))
        mixed_RLHK = grouped("rglm,rgmk->rglk", weights_RHLM, seen.values_RGMK).swapaxes(1, 2)
        return self.drop(self.dense(mixed_RLHK.reshape(rows, length, -1), "out")), seen


class FeedForward(Layer):
    @nn.compact
    def __call__(self, x_RLD: jax.Array) -> jax.Array:
        activation, hidden = ACTIVATIONS[self.architecture.activation], self.dense(x_RLD, "up")
        if self.architecture.gated:
            gate, hidden = jnp.split(hidden, 2, axis=-1)
            return self.drop(self.dense(activation(gate) * hidden, "down"))
        return self.drop(self.dense(activation(hidden), "down"))


class DecoderBlock(Layer):
    """A transformer layer whose norms come before each branch."""

    @nn.compact
    def __call__(
        self, x_RLD: jax.Array, mask_RLM: jax.Array, cache: KeyValues | None, positions_RL: jax.Array
    ) -> tuple[jax.Array, KeyValues]:
        attention = self.child(Attention, "attention")
        attended_RLD, seen = attention(self.norm("attention_norm")(x_RLD), mask_RLM, cache, positions_RL)
        x_RLD += attended_RLD
        return x_RLD + self.child(FeedForward, "mlp")(self.norm("mlp_norm")(x_RLD)), seen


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
