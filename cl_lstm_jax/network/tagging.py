"""Tags utterances with one model, on all devices.

Axes: as in `tagger` and `text/lanes`.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from cl_lstm_jax.network import model
from cl_lstm_jax.network.tagger import Tagger
from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.text.lanes import Layout, Packed, arrange, pack
from cl_lstm_jax.text.lexicon import NO_LABEL, Lexicon
from lifelong_jax.devices import REPLICATED, SHARDED, Devices, fetch
from lifelong_jax.state import State, Tree
from lifelong_jax.training.packing import EMPTY, deal, doublings

type Array = jax.Array

STEPS = 64  # Of a lane. Longer utterances get lanes of 128, 256, ... steps, so that few programs compile.
FEW_LANES, CPU_LANES, ACCELERATOR_LANES = 4, 32, 512  # The first is for a handful of utterances.
_WORDS_ROUNDED_TO = 2048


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

    return devices.map(answer, (REPLICATED, REPLICATED, SHARDED), SHARDED)


def _layouts(lengths_B: np.ndarray, devices: Devices) -> Iterator[Layout]:
    """A layout for each dispatch. Their shapes depend on the input only through a few powers of two."""
    most_lanes = CPU_LANES if devices.platform == "cpu" else ACCELERATOR_LANES
    tokens = STEPS * (FEW_LANES if lengths_B.sum() <= 3 * STEPS * FEW_LANES else most_lanes)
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


def _rounded_up(tagger: Tagger, params: Tree) -> tuple[Tagger, Tree]:
    """The same tagger with spare words, and labels that never win, so that experts share their programs."""
    words, network = len(params["embedding"]), dict(params["network"])
    labels = {
        "slot_head": tagger.tags + -tagger.tags % 8,
        "intent_head": tagger.intents + -tagger.intents % 32,
    }
    for head, count in labels.items():
        spare = (0, count - len(network[head]["bias"]))
        network[head] = {
            "kernel": np.pad(network[head]["kernel"], [(0, 0), spare]),
            "bias": np.pad(network[head]["bias"], spare, constant_values=-1e30),
        }
    # A large table stays as it is: copying it for each call would cost more than a program of its own.
    spare_words = -words % _WORDS_ROUNDED_TO if words < 2 * _WORDS_ROUNDED_TO else 0
    embedding_VE = (
        np.pad(params["embedding"], [(0, spare_words), (0, 0)]) if spare_words else params["embedding"]
    )
    rounded = tagger.clone(tags=labels["slot_head"], intents=labels["intent_head"])
    return rounded, {"embedding": embedding_VE, "network": network}


def tag(
    state: State,
    rows: Sequence[Utterance],
    devices: Devices,
    constrained: bool,
    only_module: int | None = None,
    vectors: Sequence[np.ndarray] = (),
    shown: Callable[[str], str | None] = str,
) -> Iterator[tuple[int, Utterance]]:
    """Each row's index, and the row with the model's tags and intent. Each needs at least one token.

    They come as they are ready, so the caller works on the first while the devices tag the rest.

    Args:
        state: One tagger.
        rows: The utterances. Their own tags are not read.
        devices: Where to compute.
        constrained: Whether an I- tag may only continue a slot.
        only_module: If given, the heads read this module alone, and not the sum of all.
        vectors: Each row's word vectors, for a tagger that reads them.
        shown: Gives None for an intent that must not be predicted.
    """
    lexicon = state[Lexicon]
    tagger, params = _rounded_up(model.tagger_of(state), fetch(state.params))
    params["network"]["intent_head"]["bias"][
        [n for n, one in enumerate(lexicon.intents) if not shown(one)]
    ] = -1e30
    encoded, program = lexicon.encode(rows, vectors), _program(devices, tagger, only_module)
    beginning_L = np.pad(lexicon.beginnings(), (0, tagger.tags - len(lexicon.tags)), constant_values=NO_LABEL)
    fixed = devices.put((params, beginning_L if constrained else None))
    running = [
        (layout, program(*fixed, devices.put(pack(encoded, layout), SHARDED)))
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
