"""The output head and its cross-entropy, on scored positions only and a chunk at a time.

Axes: C chunks, S positions in a chunk, D width, V vocabulary.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from lifelong_jax.backbones.matmul import contract, kernel_gradient


def output_table(table_VD: jax.Array, outputs: int, dtype: Any) -> jax.Array:
    """The token table in `dtype`, for logits that only a softmax or an argmax reads.

    GPT-2's rows share a large mean, whose rounding would swamp their differences. Without it, all of a
    position's logits move alike.
    """
    if dtype == table_VD.dtype:
        return table_VD
    return (table_VD - table_VD[:outputs].mean(axis=0)).astype(dtype)


def logits(hidden_SD: jax.Array, table_VD: jax.Array, outputs: int) -> jax.Array:
    """Each position's logits. Tokens from id `outputs` on are inputs only, and are masked."""
    logits_SV = contract("sd,vd->sv", hidden_SD, table_VD)
    return jnp.where(jnp.arange(len(table_VD)) < outputs, logits_SV, -jnp.inf)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def cross_entropy(
    hidden_CSD: jax.Array,
    table_VD: jax.Array,
    targets_CS: jax.Array,
    weights_CS: jax.Array,
    outputs: int,
    frozen: int = 0,
) -> tuple[jax.Array, jax.Array]:
    """The weighted sum of the positions' losses, and (without a gradient) each position's own.

    Positions that have a weight come first; the chunks after them are skipped. Each chunk's gradient is
    taken while its logits exist, so they are neither stored nor computed twice. The table's first `frozen`
    rows get no gradient.
    """
    return _forward(hidden_CSD, table_VD, targets_CS, weights_CS, outputs, frozen)[0]


def _forward(
    hidden_CSD: jax.Array,
    table_VD: jax.Array,
    targets_CS: jax.Array,
    weights_CS: jax.Array,
    outputs: int,
    frozen: int,
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    cast_VD = output_table(table_VD, outputs, hidden_CSD.dtype)

    def add_chunk(chunk: Any, carry: tuple[jax.Array, jax.Array, jax.Array]) -> Any:
        losses_CS, dhidden_CSD, dtable_VD = carry
        hidden_SD = hidden_CSD[chunk]
        logits_SV = logits(hidden_SD, cast_VD, outputs)
        normaliser_S = jax.nn.logsumexp(logits_SV, axis=1)
        losses_S = normaliser_S - logits_SV[jnp.arange(len(hidden_SD)), targets_CS[chunk]]
        errors_SV = jnp.exp(logits_SV - normaliser_S[:, None]) - jax.nn.one_hot(
            targets_CS[chunk], len(cast_VD)
        )
        dlogits_SV = (errors_SV * weights_CS[chunk][:, None]).astype(hidden_SD.dtype)
        return (
            losses_CS.at[chunk].set(losses_S),
            dhidden_CSD.at[chunk].set(contract("sv,vd->sd", dlogits_SV, cast_VD).astype(hidden_SD.dtype)),
            dtable_VD + kernel_gradient(dlogits_SV[:, frozen:], hidden_SD),
        )

    used = jnp.sum(jnp.any(weights_CS != 0, axis=1))
    zeros = (jnp.zeros_like(weights_CS), jnp.zeros_like(hidden_CSD), jnp.zeros_like(table_VD[frozen:]))
    losses_CS, dhidden_CSD, dtable_VD = jax.lax.fori_loop(0, used, add_chunk, zeros)
    return (jnp.sum(weights_CS * losses_CS), losses_CS), (
        dhidden_CSD,
        jnp.pad(dtable_VD, [(frozen, 0), (0, 0)]),
    )


def _backward(
    outputs: int, frozen: int, gradients: tuple[jax.Array, jax.Array], cotangents: Any
) -> tuple[Any, ...]:
    return (*(gradient * cotangents[0].astype(gradient.dtype) for gradient in gradients), None, None)


cross_entropy.defvjp(_forward, _backward)
