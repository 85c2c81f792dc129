"""What one device does in decoding: it reads prompts into its slots' KV cache, and generates from there.

Axes: B slots, M positions in a slot, R and L the packed rows that prompts are read in.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from lamal_jax import head
from lamal_jax.gpt2 import GPT2
from lamal_jax.layers import KeyValues
from lamal_jax.sampling import choose
from lifelong_jax.step import AXIS, Tree


class Slots(NamedTuple):
    tokens_BM: Any  # Prompt, then output.
    position_B: Any  # Of the newest token, which the model has yet to read.
    last_B: Any  # The position at which to stop.
    seed_B: Any
    active_B: Any


class Prompts(NamedTuple):
    tokens_RL: Any
    positions_RL: Any
    slots_RL: Any  # Out of range on padding.


def read_prompts(model: GPT2, params: Tree, caches: list[KeyValues], prompts: Prompts) -> list[KeyValues]:
    _, seen = model.apply({"params": params}, prompts.tokens_RL, prompts.positions_RL)
    at = (prompts.slots_RL, slice(None), prompts.positions_RL)
    return jax.tree.map(lambda cache, new: cache.at[at].set(new.swapaxes(1, 2), mode="drop"), caches, seen)


def take_slots(caches: list[KeyValues], kept: jax.Array) -> list[KeyValues]:
    return jax.tree.map(lambda cache: cache[kept], caches)


def decode(
    model: GPT2,
    outputs: int,
    eos: int,
    top_k: int,
    params: Tree,
    caches: list[KeyValues],
    slots: Slots,
    until: jax.Array,
) -> tuple[list[KeyValues], Slots]:
    """Generates until no more than `until` slots, over all devices, are active."""
    each = jnp.arange(len(slots.active_B))
    table_VD = head.output_table(params["tokens"], outputs, model.dtype)
    params = jax.tree.map_with_path(
        lambda path, leaf: leaf.astype(model.dtype) if path[-1].key == "kernel" else leaf, params
    )

    def draw(logits_V: jax.Array, seed: jax.Array, position: jax.Array) -> jax.Array:
        return choose(logits_V, jax.random.fold_in(jax.random.key(seed), position), top_k)

    def step(carry: tuple[Tree, Slots]) -> tuple[Tree, Slots]:
        caches, slots = carry
        newest_B1 = slots.tokens_BM[each, slots.position_B][:, None]
        hidden_B1D, written = model.apply({"params": params}, newest_B1, slots.position_B[:, None], caches)
        logits_BV = head.logits(hidden_B1D[:, 0], table_VD, outputs)
        drawn_B = jax.vmap(draw)(logits_BV, slots.seed_B, slots.position_B)
        token_B = jnp.where(slots.active_B, drawn_B, newest_B1[:, 0])
        position_B = slots.position_B + slots.active_B
        return written, slots._replace(
            tokens_BM=slots.tokens_BM.at[each, position_B].set(token_B),
            position_B=position_B,
            active_B=slots.active_B & (token_B != eos) & (position_B < slots.last_B),
        )

    return jax.lax.while_loop(
        lambda carry: jax.lax.psum(carry[1].active_B.sum(), AXIS) > until, step, (caches, slots)
    )
