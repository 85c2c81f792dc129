"""Choosing the next token. Every draw goes through blocks of the vocabulary, which is exact and far
cheaper than sorting, or drawing noise for, all 50,000 logits."""

import jax
import jax.numpy as jnp

from lamal_jax.text.vocabulary import BLOCK


def choose(logits_V: jax.Array, key: jax.Array, top_k: int) -> jax.Array:
    """A draw among the `top_k` likeliest tokens: 1 is greedy, and 0 takes the whole distribution."""
    blocks_BK = jnp.pad(logits_V, (0, -len(logits_V) % BLOCK), constant_values=-jnp.inf).reshape(-1, BLOCK)
    if top_k == 1:
        block = jnp.argmax(blocks_BK.max(axis=1))
        return block * BLOCK + jnp.argmax(blocks_BK[block])
    if top_k == 0:
        block_key, token_key = jax.random.split(key)
        block = jax.random.categorical(block_key, jax.nn.logsumexp(blocks_BK, axis=1))
        return block * BLOCK + jax.random.categorical(token_key, blocks_BK[block])
    # The k likeliest tokens lie within the k blocks whose best token is likeliest.
    _, best_blocks = jax.lax.top_k(blocks_BK.max(axis=1), min(top_k, len(blocks_BK)))
    values, places = jax.lax.top_k(blocks_BK[best_blocks].ravel(), min(top_k, len(logits_V)))
    block, offset = jnp.divmod(places[jax.random.categorical(key, values)], BLOCK)
    return best_blocks[block] * BLOCK + offset
