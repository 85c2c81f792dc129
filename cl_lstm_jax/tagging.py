"""Tags utterances with one model, on all devices.

Axes: as in `network` and `lanes`.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from cl_lstm_jax import model
from cl_lstm_jax.lanes import EMPTY, Layout, Packed, arrange, deal, doublings, pack
from cl_lstm_jax.lexicon import NO_LABEL
from cl_lstm_jax.network import Tagger
from cl_lstm_jax.tasks import Utterance
from lifelong_jax.devices import SPLIT, WHOLE, Devices, fetch
from lifelong_jax.learner import State
from lifelong_jax.step import Tree

type Array = jax.Array

STEPS = 64  # Of a lane. Longer utterances get lanes of 128, 256, ... steps, so that few programs compile.
CPU_LANES, ACCELERATOR_LANES = 32, 512


def best_path(logits_TRL: Array, carry_TR: Array, beginning_L: Array) -> Array:
    """Viterbi: the likeliest tags in which a tag with a beginning follows only that beginning or itself.

    Every other tag may follow any, so a step costs L and not L squared.
    """
    free_L, lane_R = beginning_L == NO_LABEL, jnp.arange(carry_TR.shape[1])

    def advance(score_RL: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        logits_RL, carry_R = now
        inside_RL = jnp.maximum(score_RL, score_RL[:, beginning_L]) - score_RL.max(1, keepdims=True)
        score_RL = logits_RL + jnp.where(free_L, 0, jnp.where(carry_R[:, None], inside_RL, -jnp.inf))
        return score_RL, score_RL

    def retreat(later_R: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        score_RL, best_R = now
        beginning_R = beginning_L[later_R]
        inside_R = jnp.where(score_RL[lane_R, later_R] > score_RL[lane_R, beginning_R], later_R, beginning_R)
        # An utterance's first tag is free, so no path leads on into the utterance before it.
        tag_R = jnp.where(beginning_R == NO_LABEL, best_R, inside_R)
        return tag_R, tag_R

    _, score_TRL = jax.lax.scan(advance, jnp.zeros_like(logits_TRL[0]), (logits_TRL, carry_TR))
    return jax.lax.scan(retreat, jnp.zeros_like(lane_R), (score_TRL, score_TRL.argmax(2)), reverse=True)[1]


@functools.lru_cache(maxsize=64)
def _program(devices: Devices, tagger: Tagger, only_module: int | None) -> Callable:
    def answer(params: Tree, beginning_L: Array | None, packed: Packed) -> tuple[Array, Array]:
        x_TRE = params["embedding"][packed.features_TRF].sum(2)
        tags_TRL, intents_BI = tagger.logits(params["network"], x_TRE, packed, only_module=only_module)
        tags_TR = (
            tags_TRL.argmax(2) if beginning_L is None else best_path(tags_TRL, packed.carry_TR, beginning_L)
        )
        return tags_TR, intents_BI.argmax(1)

    return devices.map(answer, (WHOLE, WHOLE, SPLIT), SPLIT)


def _layouts(lengths_B: np.ndarray, devices: Devices) -> Iterator[Layout]:
    """One for each dispatch. Their shapes depend on the input only through a few powers of two."""
    tokens = STEPS * (CPU_LANES if devices.platform == "cpu" else ACCELERATOR_LANES)
    places, size_B = tokens // 4, doublings(lengths_B, STEPS)
    for size in np.unique(size_B):
        members, steps = np.flatnonzero(size_B == size), STEPS << int(size)
        lanes = max(1, tokens // steps)
        # Longest first, a lane ends at most one of the shortest utterances above the mean.
        room = lanes * max(steps - lengths_B[members].mean() / 2, steps / 2)
        batches = min(len(members), math.ceil(max(lengths_B[members].sum() / room, len(members) / places)))
        layout = arrange(deal(members, lengths_B, batches), lengths_B, lanes)
        spare = (0, 0), (0, places - layout.members_UB.shape[1])
        members_UB, lane_UB, first_UB = (np.pad(part, spare, constant_values=EMPTY) for part in layout[:3])
        layout = Layout(members_UB, lane_UB, first_UB, steps << int(doublings(layout.steps, steps)), lanes)
        for start in range(0, batches, devices.count):
            yield layout.take(start, devices.count)


def tag(
    state: State,
    rows: Sequence[Utterance],
    devices: Devices,
    constrained: bool,
    only_module: int | None = None,
) -> Iterator[tuple[int, Utterance]]:
    """Each row's index, and the row with the model's tags and intent. Each needs at least one token.

    They come as they are ready, so the caller works on the first while the devices tag the rest.
    """
    lexicon = model.lexicon_of(state)
    encoded, program = lexicon.encode(rows), _program(devices, model.tagger_of(state), only_module)
    fixed = devices.put((state.params, lexicon.beginnings() if constrained else None))
    running = [
        (layout, program(*fixed, devices.put(pack(encoded, layout), SPLIT)))
        for layout in _layouts(encoded.lengths_B, devices)
    ]
    tag_names = np.array(lexicon.tags, object)
    intent_names = [*lexicon.intents, None]  # A model that knows no intent has one unused column.
    for layout, answers in running:
        (tags_UTR, intents_UB), real_UB = fetch(answers), layout.members_UB != EMPTY
        members = layout.members_UB[real_UB]
        lengths = encoded.lengths_B[members]
        tags = tuple(tag_names[tags_UTR[layout.cells(lengths)]].tolist())
        places = zip(members.tolist(), lengths.cumsum().tolist(), intents_UB[real_UB].tolist(), strict=True)
        for index, end, intent in places:
            tokens = rows[index].tokens
            yield index, Utterance(tokens, tags[end - len(tokens) : end], intent_names[intent])
