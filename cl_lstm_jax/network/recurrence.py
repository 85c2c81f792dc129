"""Eq. 10 over one direction of packed lanes, with a hand-written backward pass.

Stacked, the modules are one LSTM whose recurrent matrix is made of blocks, so a time step is one product.
The backward pass carries only the states' gradients through time. Each block's gradient is then one
product over all tokens, which the compiler drops if the block is frozen.

Axes: T time, R lanes, E embedding, K modules, H hidden units, G the 4 H gates [f, i, o, c] of Eq. 5,
S = K H stacked states, A = K G stacked gates.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

type Array = jax.Array

# By default, an accelerator rounds float32 operands to TF32 or bfloat16.
_product = functools.partial(jnp.matmul, precision="highest")


class Link(NamedTuple):
    """A block of the recurrent matrix: it takes each source module's state to each target's gates."""

    sources: range
    targets: range


class Weights(NamedTuple):
    inputs_EG: Sequence[Array]  # One for each module.
    kernels_HG: Sequence[Array]  # One for each link.
    bias_KG: Array


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def recur(links: Sequence[Link], weights: Weights, x_TRE: Array, carry_TR: Array) -> Array:
    """Every module's state, [T, R, K, H]. `carry_TR` is 0 where an utterance starts and 1 inside it."""
    return _scan(links, weights, x_TRE, carry_TR)[0]


def _stack(links: Sequence[Link], weights: Weights) -> tuple[Array, Array]:
    modules = range(len(weights.inputs_EG))
    blocks = {
        (source, target): kernel_HG
        for link, kernel_HG in zip(links, weights.kernels_HG, strict=True)
        for source in link.sources
        for target in link.targets
    }
    zero_HG = jnp.zeros_like(weights.kernels_HG[0])
    recurrent_SA = jnp.block([[blocks.get((i, j), zero_HG) for j in modules] for i in modules])
    return jnp.concatenate(weights.inputs_EG, axis=1), recurrent_SA


def _scan(links: Sequence[Link], weights: Weights, x_TRE: Array, carry_TR: Array) -> tuple[Array, tuple]:
    input_EA, recurrent_SA = _stack(links, weights)
    (T, R), K, H = carry_TR.shape, len(weights.inputs_EG), len(weights.kernels_HG[0])
    # sigmoid(z) = tanh(z / 2) / 2 + 1 / 2, so one tanh serves all four gates.
    scale_A = np.tile(np.repeat(np.array([0.5, 0.5, 0.5, 1], np.float32), H), K)

    def advance(state: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (h_RKH, c_RKH), (drive_RA, carry_R) = state, now
        sum_RA = (
            drive_RA
            + carry_R[:, None] * _product(h_RKH.reshape(R, -1), recurrent_SA)
            + weights.bias_KG.ravel()
        )
        gates_RK4H = (scale_A * jnp.tanh(scale_A * sum_RA) + (1 - scale_A)).reshape(R, K, 4, H)
        f, i, o, g = jnp.unstack(gates_RK4H, axis=2)
        c_RKH = f * c_RKH * carry_R[:, None, None] + i * g  # Eq. 6
        h_RKH = o * jnp.tanh(c_RKH)  # Eq. 7
        return (h_RKH, c_RKH), (h_RKH, c_RKH, gates_RK4H)

    zero_RKH = jnp.zeros((R, K, H))
    drive_TRA = _product(x_TRE.reshape(T * R, -1), input_EA).reshape(T, R, -1)
    _, history = jax.lax.scan(advance, (zero_RKH, zero_RKH), (drive_TRA, carry_TR))
    return history[0], (input_EA, recurrent_SA, x_TRE, carry_TR, *history)


def _scan_back(links: Sequence[Link], saved: tuple, dh_TRKH: Array) -> tuple[Weights, Array, None]:
    input_EA, recurrent_SA, x_TRE, carry_TR, h_TRKH, c_TRKH, gates_TRK4H = saved
    T, R, K, H = h_TRKH.shape
    recurrent_AS = recurrent_SA.T

    goes_on_TR11 = jnp.roll(carry_TR, -1, axis=0)[..., None, None]

    def retreat(later: tuple[Array, Array], now: tuple[Array, ...]) -> tuple[tuple, Array]:
        (dsum_RK4H, dc_RKH), (dh_RKH, slope_RK4H, through_RKH, forget_RKH, goes_on_R11) = later, now
        dh_RKH += goes_on_R11 * _product(dsum_RK4H.reshape(R, -1), recurrent_AS).reshape(R, K, H)
        dc_RKH = dc_RKH * forget_RKH + dh_RKH * through_RKH
        # Emitting the later step's value saves XLA from computing each one twice.
        return (slope_RK4H * _by_gate(dc_RKH, dc_RKH, dh_RKH, dc_RKH), dc_RKH), dsum_RK4H

    f, i, o, g = jnp.unstack(gates_TRK4H, axis=3)
    squashed_TRKH, before_TRKH = jnp.tanh(c_TRKH), jnp.roll(c_TRKH * goes_on_TR11, 1, axis=0)
    # The slope of a sigmoid at the value a is (1 - a) a, and that of tanh is (1 - a) (a + 1).
    slope_TRK4H = (1 - gates_TRK4H) * (gates_TRK4H + (jnp.arange(4) == 3)[:, None])
    history = (
        dh_TRKH,
        slope_TRK4H * _by_gate(before_TRKH, g, squashed_TRKH, i),
        o * (1 - squashed_TRKH**2),
        jnp.roll(f, -1, axis=0) * goes_on_TR11,
        goes_on_TR11,
    )
    zeros = (jnp.zeros((R, K, 4, H)), jnp.zeros((R, K, H)))
    (first_RK4H, _), next_TRK4H = jax.lax.scan(retreat, zeros, history, reverse=True)

    # Row t is the gradient of step t + 1's gates, wrapping around, so it pairs with h[t] and x[t + 1].
    dsum_NKG = next_TRK4H.at[-1].set(first_RK4H).reshape(T * R, K, -1)
    h_NKH = (h_TRKH * goes_on_TR11).reshape(T * R, K, H)
    x_EN = jnp.roll(x_TRE, -1, axis=0).reshape(T * R, -1).T
    grads = Weights(
        tuple(_product(x_EN, dsum_NKG[:, k]) for k in range(K)),
        tuple(_product(_total(h_NKH, link.sources).T, _total(dsum_NKG, link.targets)) for link in links),
        dsum_NKG.sum(0),
    )
    dx_TRE = _product(dsum_NKG.reshape(T * R, -1), input_EA.T).reshape(x_TRE.shape)
    return grads, jnp.roll(dx_TRE, 1, axis=0), None


def _by_gate(f: Array, i: Array, o: Array, c: Array) -> Array:
    """`jnp.stack` before the last axis. Unlike a concatenation, a choice is vectorised on CPU."""
    gate_41 = jnp.arange(4)[:, None]
    f, i, o, c = (part[..., None, :] for part in (f, i, o, c))
    return jnp.where(gate_41 < 2, jnp.where(gate_41 == 0, f, i), jnp.where(gate_41 == 2, o, c))


def _total(array_NKX: Array, modules: range) -> Array:
    return functools.reduce(jnp.add, (array_NKX[:, k] for k in modules))


recur.defvjp(_scan, _scan_back)
