"""The bidirectional CL-LSTM and its two heads (Eq. 9 to 13). With one module it is a plain BiLSTM.

Axes: as in `recurrence`, and B utterances, L slot tags, I intents.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from cl_lstm_jax.network.recurrence import Link, Weights, recur
from cl_lstm_jax.text.lanes import Packed

type Array = jax.Array

VECTOR_SCALE = 0.5  # Keeps an encoder's word vectors from drowning the tagger's own embeddings.


def links(module: int, sharing: str) -> dict[str, Link]:
    """The blocks of Eq. 10 that a module brings with it, by name.

    `sharing` is "none" (CL-LSTM⁻), "shared" (CL-LSTM) or "pairs" (CL-LSTM⁺).
    """
    own = range(module, module + 1)
    partners = {
        "none": {},
        "shared": {"": range(module)} if module else {},
        "pairs": {f"_{old}": range(old, old + 1) for old in range(module)},
    }[sharing]
    named = {"own": Link(own, own)}
    for suffix, earlier in partners.items():
        named[f"collect{suffix}"] = Link(earlier, own)
        named[f"broadcast{suffix}"] = Link(own, earlier)
    return named


class TaskModule(nn.Module):
    """The weights that one task adds. Links to other modules start at zero, and so change nothing."""

    hidden: int
    link_names: tuple[str, ...]

    @nn.compact
    def __call__(self, features: int) -> tuple[Array, list[Array], list[Array]]:
        gates, random, zeros = 4 * self.hidden, nn.initializers.glorot_uniform(), nn.initializers.zeros
        kernels_HG = [
            self.param(f"{name}_kernel", random if name == "own" else zeros, (self.hidden, gates))
            for name in self.link_names
        ]
        biases_G = [self.param(f"{name}_bias", zeros, (gates,)) for name in self.link_names]
        return self.param("input_kernel", random, (features, gates)), kernels_HG, biases_G


class Cell(nn.Module):
    """One direction."""

    hidden: int
    modules: int
    sharing: str

    @nn.compact
    def __call__(self, x_TRE: Array, carry_TR: Array) -> Array:
        inputs_EG, kernels_HG = [], []
        every_link: list[Link] = []
        biases_G = [jnp.zeros(4 * self.hidden)] * self.modules
        for module in range(self.modules):
            named = links(module, self.sharing)
            weights = TaskModule(self.hidden, tuple(named), name=f"module_{module}")
            input_EG, kernels, biases = weights(x_TRE.shape[-1])
            inputs_EG.append(input_EG)
            kernels_HG += kernels
            every_link += named.values()
            for link, bias_G in zip(named.values(), biases, strict=True):
                for target in link.targets:
                    biases_G[target] += len(link.sources) * bias_G
        stacked = Weights(tuple(inputs_EG), tuple(kernels_HG), jnp.stack(biases_G))
        return recur(tuple(every_link), stacked, x_TRE, carry_TR)


class Tagger(nn.Module):
    """From embedded words to the logits of slot tags, [T, R, L], and of intents, [B, I]."""

    hidden: int
    modules: int
    sharing: str
    tags: int
    intents: int

    @nn.nowrap
    def logits(self, params: Any, *inputs: Any, only_module: int | None = None) -> Any:
        """`__call__` with these weights."""
        return self.apply({"params": params}, *inputs, only_module=only_module)

    @nn.compact
    def __call__(
        self,
        x_TRE: Array,
        packed: Packed,
        dropout: Callable[[Array, int], Array] = lambda array, site: array,
        only_module: int | None = None,
    ) -> tuple[Array, Array]:
        def read(direction: str, x_TRE: Array, carry_TR: Array) -> Array:
            h_TRKH = Cell(self.hidden, self.modules, self.sharing, name=direction)(x_TRE, carry_TR)
            return h_TRKH.sum(2) if only_module is None else h_TRKH[:, :, only_module]  # Eq. 11

        if packed.vectors_TRW is not None:
            project = nn.Dense(x_TRE.shape[-1], use_bias=False, precision="highest", name="projection")
            x_TRE += VECTOR_SCALE * project(dropout(packed.vectors_TRW.astype(jnp.float32), 3))
        x_TRE = dropout(x_TRE, 0)
        forward_TRH = dropout(read("forward", x_TRE, packed.carry_TR), 1)
        backward_TRH = read("backward", x_TRE[::-1], jnp.roll(packed.carry_TR, -1, axis=0)[::-1])
        backward_TRH = dropout(backward_TRH[::-1], 2)
        final = forward_TRH[packed.last_B, packed.lane_B], backward_TRH[packed.first_B, packed.lane_B]

        def head(name: str, labels: int, *states: Array) -> Array:
            dense = nn.Dense(labels, kernel_init=nn.initializers.zeros, precision="highest", name=name)
            return dense(jnp.concatenate(states, axis=-1))

        return (
            head("slot_head", self.tags, forward_TRH, backward_TRH),  # Eq. 12
            head("intent_head", self.intents, *final),  # Eq. 13
        )
