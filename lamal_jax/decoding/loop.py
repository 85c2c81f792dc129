"""What one device does in decoding: it prefills the KV cache with prompts, and generates from there.

Axes: B rows of the running batch, M positions in one, R and L the packed rows that prompts are read in, E the
edges of a tree of labels.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from lamal_jax.decoding.labels import Edges
from lamal_jax.decoding.sampling import choose
from lifelong_jax.backbones import head, lora
from lifelong_jax.backbones.interface import CausalLM
from lifelong_jax.backbones.layers import KeyValues
from lifelong_jax.state import Tree
from lifelong_jax.step import AXIS


class DecodeState(NamedTuple):
    """The requests that are being decoded, one in each row."""

    tokens_BM: Any  # Prompt, then output.
    position_B: Any  # Of the newest token, which the model has yet to read.
    last_B: Any  # The position at which to stop.
    seed_B: Any  # Of each request's draws.
    active_B: Any  # False once a request has ended, and in a free row.
    node_B: Any  # In the tree of labels.
    log_probability_B: Any  # Of the way there.
    bias_BE: Any  # Added to each edge's logit.


class Prompts(NamedTuple):
    """New requests' prompts, packed end to end."""

    tokens_RL: Any
    positions_RL: Any
    batch_rows_RL: Any  # Each token's row in the running batch; out of range on padding.


def prefill(backbone: CausalLM, params: Tree, kv_cache: list[KeyValues], prompts: Prompts) -> list[KeyValues]:
    """The cache with the prompts' keys and values written into their rows."""
    _, seen = backbone.hidden_states(lora.whole(params), prompts.tokens_RL, prompts.positions_RL)
    at = (prompts.batch_rows_RL, slice(None), prompts.positions_RL)
    return jax.tree.map(lambda cache, new: cache.at[at].set(new.swapaxes(1, 2), mode="drop"), kv_cache, seen)


def take_rows(kv_cache: list[KeyValues], kept: jax.Array) -> list[KeyValues]:
    """The cache of a smaller batch, with only the rows that are `kept`."""
    return jax.tree.map(lambda cache: cache[kept], kv_cache)


def decode(
    backbone: CausalLM,
    outputs: int,
    eos: int,
    top_k: int,
    params: Tree,
    kv_cache: list[KeyValues],
    state: DecodeState,
    edges: Edges,
    until: jax.Array,
) -> tuple[list[KeyValues], DecodeState]:
    """Generates until no more than `until` rows, over all devices, are active. Any `edges` confine it."""
    each, params = jnp.arange(len(state.active_B)), lora.whole(params)
    table_VD = head.output_table(backbone.output_table(params), outputs, backbone.dtype)
    params = jax.tree.map_with_path(
        lambda path, leaf: leaf.astype(backbone.dtype) if path[-1].key == "kernel" else leaf, params
    )

    def draw(logits_V: jax.Array, seed: jax.Array, position: jax.Array) -> jax.Array:
        return choose(logits_V, jax.random.fold_in(jax.random.key(seed), position), top_k)

    def step(carry: tuple[Tree, DecodeState]) -> tuple[Tree, DecodeState]:
        kv_cache, state = carry
        newest_B1 = state.tokens_BM[each, state.position_B][:, None]
        hidden_B1D, written = backbone.hidden_states(params, newest_B1, state.position_B[:, None], kv_cache)
        logits_BV = head.logits(hidden_B1D[:, 0], table_VD, outputs)
        drawn_B = jax.vmap(draw)(logits_BV, state.seed_B, state.position_B)
        open_BE = edges.parent_E == state.node_B[:, None]
        edge_logits_BE = jnp.where(open_BE, logits_BV[:, edges.token_E] + state.bias_BE, -1e30)
        edge_B, walks_B = edge_logits_BE.argmax(axis=1), state.active_B & open_BE.any(axis=1)
        node_B = jnp.where(walks_B, edges.child_E[edge_B], state.node_B)
        token_B = jnp.select([walks_B, state.active_B], [edges.token_E[edge_B], drawn_B], newest_B1[:, 0])
        position_B = state.position_B + state.active_B
        return written, state._replace(
            tokens_BM=state.tokens_BM.at[each, position_B].set(token_B),
            position_B=position_B,
            active_B=state.active_B & (token_B != eos) & (position_B < state.last_B) & (node_B >= 0),
            node_B=node_B,
            log_probability_B=state.log_probability_B + walks_B * jax.nn.log_softmax(edge_logits_BE).max(1),
        )

    return jax.lax.while_loop(
        lambda carry: jax.lax.psum(carry[1].active_B.sum(), AXIS) > until, step, (kv_cache, state)
    )
