"""Dropout by an integer hash, which fuses with its neighbours. Bits from `jax.random` cost far more."""

import jax
import jax.numpy as jnp


def dropout(array: jax.Array, rate: float, seed: jax.Array, site: int = 0) -> jax.Array:
    """Zeroes a share `rate` of the array. Each `site` draws another mask from the unsigned scalar `seed`."""
    bits = _mix(jnp.arange(array.size, dtype=jnp.uint32) + _mix(_mix(seed) + site)).reshape(array.shape)
    return jnp.where(bits >= jnp.uint32(rate * 2**32), array / (1 - rate), 0)


def _mix(bits: jax.Array) -> jax.Array:
    """The finaliser of MurmurHash3."""
    bits = (bits ^ bits >> 16) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * jnp.uint32(0xC2B2AE35)
    return bits ^ bits >> 16
