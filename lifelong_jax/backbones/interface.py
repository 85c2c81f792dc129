"""What a model family offers. Training, decoding and export see nothing else of it.

Axes: as in `layers`, and V vocabulary.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from lifelong_jax.backbones.layers import (
    Architecture,
    DecoderBlock,
    EncoderBlock,
    KeyValues,
    Layer,
    segment_mask,
)
from lifelong_jax.errors import UserError
from lifelong_jax.state import Tree


class Source(NamedTuple):
    """Where one of our weights is in a Hugging Face model."""

    names: tuple[str, ...]  # Several are joined along their first axis, as queries, keys and values are.
    transposed: bool = False  # As `torch.nn.Linear` keeps its kernel.
    row: int | None = None  # If we use only this row.
    shares: tuple[int, ...] = ()  # The relative sizes of those that are joined, if they differ.
    prefixed: bool = True  # Whether an export puts the backbone's `prefix` before the names.

    def split(self, joined: np.ndarray) -> dict[str, np.ndarray]:
        """Each name's part of an array, along its first axis."""
        ends = np.cumsum(self.shares or [1] * len(self.names))
        parts = np.split(joined, ends[:-1] * len(joined) // ends[-1])
        return dict(zip(self.names, map(np.ascontiguousarray, parts), strict=True))


def require(config: Mapping[str, Any], **implemented: Any) -> None:
    """Refuses a Hugging Face config that gives any of these fields another value."""
    for field, value in implemented.items():
        if config.get(field, value) != value:
            raise UserError(f"{config['model_type']} models with {field}={config[field]} are not supported.")


def module_sources(ours: str, *theirs: str, linear: bool = True) -> dict[str, Source]:
    """The two weights of a norm, if `ours` ends in "norm", or else of a dense layer.

    Args:
        ours: Our path of the module.
        *theirs: Hugging Face's name for it, or for each of those that we join.
        linear: Whether a dense layer is a `torch.nn.Linear` there, and not GPT-2's `Conv1D`.
    """
    norm = ours.endswith("norm")
    return {
        f"{ours}/{'scale' if norm else 'kernel'}": Source(
            tuple(f"{one}.weight" for one in theirs), linear and not norm
        ),
        f"{ours}/bias": Source(tuple(f"{one}.bias" for one in theirs)),
    }


class Backbone(Layer):
    """A family's network. Its weights are pretrained, so it is applied and never initialised."""

    prefix: ClassVar[str]  # What Hugging Face puts before these weights' names in a model with a head.

    @classmethod
    def architecture_of(cls, config: Mapping[str, Any]) -> Architecture:
        """The sizes in a Hugging Face config. Raises UserError for a feature that is not implemented."""
        raise NotImplementedError

    @nn.nowrap
    def sources(self) -> dict[str, Source]:
        """For the path of each of our weights, as "block_0/mlp/up/kernel", where Hugging Face has it."""
        raise NotImplementedError

    def embed(self, tokens_RL: jax.Array, positions_RL: jax.Array) -> jax.Array:
        raise NotImplementedError

    @nn.nowrap
    def _run(self, params: Tree, dropout_key: jax.Array | None, *inputs: Any) -> Any:
        rngs = None if dropout_key is None else {"dropout": dropout_key}
        return self.apply({"params": params}, *inputs, rngs=rngs)


class Encoder(Backbone):
    """Reads a text in both directions. A family brings its `embed`, and may bring an `attention_bias`."""

    padding: ClassVar[int] = -1  # The token after a row's end.
    block_names: ClassVar[Mapping[str, Sequence[str]]]  # Hugging Face's, for each module of a block.

    @classmethod
    def architecture_of(cls, config: Mapping[str, Any]) -> Architecture:
        return Architecture(
            layers=config["num_hidden_layers"],
            width=config["hidden_size"],
            heads=config["num_attention_heads"],
            hidden=config["intermediate_size"],
            positions=config["max_position_embeddings"],
            activation=config["hidden_act"],
            epsilon=config["layer_norm_eps"],
        )

    @nn.nowrap
    def sources(self) -> dict[str, Source]:
        sources = {
            "tokens": Source(("embeddings.word_embeddings.weight",)),
            "positions": Source(("embeddings.position_embeddings.weight",)),
        }
        for n, (ours, theirs) in itertools.product(range(self.architecture.layers), self.block_names.items()):
            sources |= module_sources(f"block_{n}/{ours}", *(f"encoder.layer.{n}.{one}" for one in theirs))
        return sources | module_sources("norm", "embeddings.LayerNorm")

    def attention_bias(self, length: int) -> jax.Array | None:
        """What every layer adds to its attention scores, [H, L, M]."""
        return None

    @nn.compact
    def __call__(self, tokens_RL: jax.Array, positions_RL: jax.Array) -> list[jax.Array]:
        text_RL = jnp.where(tokens_RL == self.padding, 0, jnp.cumsum(positions_RL == 0, axis=1))
        mask_RLM, bias_HLM = text_RL[:, :, None] == text_RL[:, None], self.attention_bias(tokens_RL.shape[1])
        states = [self.drop(self.norm("norm")(self.embed(tokens_RL, positions_RL)))]
        for number in range(self.architecture.layers):
            states.append(self.child(EncoderBlock, f"block_{number}")(states[-1], mask_RLM, bias_HLM))
        return states

    @nn.nowrap
    def hidden_states(
        self, params: Tree, tokens_RL: jax.Array, dropout_key: jax.Array | None = None
    ) -> jax.Array:
        """The last layer's output, [R, L, D], for one text a row."""
        return self._run(params, dropout_key, tokens_RL, jnp.arange(tokens_RL.shape[1])[None])[-1]

    @nn.nowrap
    def layer_states(self, params: Tree, tokens_RL: jax.Array, positions_RL: jax.Array) -> list[jax.Array]:
        """The embeddings and then each layer's output, for rows that hold texts end to end."""
        return self._run(params, None, tokens_RL, positions_RL)


class CausalLM(Backbone):
    """Predicts the next token. A family brings its `embed`."""

    torch_class: ClassVar[str]  # The transformers class that loads an export.
    has_dropout: ClassVar[bool] = True  # A family that was pretrained without any is trained without any.

    remat: bool = False  # Keeps only each block's input for the backward pass.

    @nn.compact
    def __call__(
        self, tokens_RL: jax.Array, positions_RL: jax.Array, kv_cache: Sequence[KeyValues] | None = None
    ) -> tuple[jax.Array, list[KeyValues]]:
        # The residual stream stays float32: it grows large, and bfloat16 would round updates away.
        x_RLD = self.drop(self.embed(tokens_RL, positions_RL))
        if kv_cache is None:
            mask_RLM = segment_mask(positions_RL)
        else:
            mask_RLM = jnp.arange(kv_cache[0].keys_RGMK.shape[2]) <= positions_RL[..., None]
        seen = []
        for number in range(self.architecture.layers):
            block = self.child(nn.remat(DecoderBlock) if self.remat else DecoderBlock, f"block_{number}")
            x_RLD, key_values = block(x_RLD, mask_RLM, kv_cache[number] if kv_cache else None, positions_RL)
            seen.append(key_values)
        return self.norm("norm")(x_RLD), seen

    @nn.nowrap
    def hidden_states(
        self,
        params: Tree,
        tokens_RL: jax.Array,
        positions_RL: jax.Array,
        kv_cache: Sequence[KeyValues] | None = None,
        dropout_key: jax.Array | None = None,
    ) -> tuple[jax.Array, list[KeyValues]]:
        """The last layer's output, [R, L, D], and each layer's keys and values.

        Args:
            params: The weights.
            tokens_RL: Rows that hold examples end to end.
            positions_RL: Each token's position in its own example, which is all that it attends to.
            kv_cache: If given, each row is one example and brings only its next token.
            dropout_key: Needed if `dropout` is above 0.
        """
        return self._run(params, dropout_key, tokens_RL, positions_RL, kv_cache)

    @property
    def token_tables(self) -> tuple[str, ...]:
        """The weights that have a row for each token. The last gives the logits."""
        return ("tokens",) if self.architecture.tied else ("tokens", "output")

    @nn.nowrap
    def output_table(self, params: Tree) -> jax.Array:
        """[V, D]: a hidden state's products with its rows are the logits."""
        return params[self.token_tables[-1]]

    @nn.nowrap
    def map_token_tables(self, change: Callable[[Any], Any], params: Tree) -> Tree:
        """`params`, or a tree of their shape, with `change` applied to the `token_tables` that it has."""
        return params | {name: change(params[name]) for name in self.token_tables if name in params}

    @nn.nowrap
    def empty_kv_cache(self, rows: tuple[int, ...], positions: int, **placement: Any) -> list[KeyValues]:
        """For each layer, zeros of [*rows, G, positions, K]. `placement` goes to `jnp.zeros`."""
        size = self.architecture
        shape = (*rows, size.kv_heads, positions, size.head_width)
        return [
            KeyValues(*(jnp.zeros(shape, self.dtype, **placement) for _ in "kv")) for _ in range(size.layers)
        ]
