"""GPT-2 over packed rows. Its output head, tied to the token table, is in `head.py`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn

from lamal_jax.layers import Attention, FeedForward, KeyValues, Layer


class Block(Layer):
    @nn.compact
    def __call__(
        self, x_RLD: jax.Array, mask_RLM: jax.Array, cache: KeyValues | None, positions_RL: jax.Array
    ) -> tuple[jax.Array, KeyValues]:
        attention = self.child(Attention, "attention")
        attended_RLD, seen = attention(self.norm("attention_norm")(x_RLD), mask_RLM, cache, positions_RL)
        x_RLD += attended_RLD
        return x_RLD + self.child(FeedForward, "mlp")(self.norm("mlp_norm")(x_RLD)), seen


class GPT2(Layer):
    """Its tables come with the pretrained weights, so it is applied and never initialised."""

    remat: bool = False  # Keeps only each block's input for the backward pass.

    @nn.compact
    def __call__(
        self,
        tokens_RL: jax.Array,
        positions_RL: jax.Array,
        caches: Sequence[KeyValues] | None = None,
    ) -> tuple[jax.Array, list[KeyValues]]:
        """The last hidden states, and each block's keys and values.

        A row holds examples end to end, each counting its positions from 0. With `caches`, a row is one
        example and brings only its next token.
        """
        table_VD = self.weights("tokens")
        # The residual stream stays float32: GPT-2's grows large, and bfloat16 would round updates away.
        x_RLD = table_VD[tokens_RL] + self.weights("positions")[positions_RL]
        x_RLD = self.drop(x_RLD)
        if caches is None:
            mask_RLM = segment_mask(positions_RL)
        else:
            mask_RLM = jnp.arange(caches[0].keys_RHMK.shape[2]) <= positions_RL[..., None]
        seen = []
        for number in range(self.architecture.layers):
            block = self.child(nn.remat(Block) if self.remat else Block, f"block_{number}")
            x_RLD, key_values = block(x_RLD, mask_RLM, caches[number] if caches else None, positions_RL)
            seen.append(key_values)
        return self.norm("norm")(x_RLD), seen


def segment_mask(positions_RL: jax.Array) -> jax.Array:
    """A token at position p sees itself and the p tokens before it: its own example so far."""
    column_L = jnp.arange(positions_RL.shape[1])
    distance_LM = column_L[:, None] - column_L
    return (distance_LM >= 0) & (distance_LM <= positions_RL[..., None])
