"""The ways to keep earlier tasks. All but `routed` also replay `config.exemplars` rows of each."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np

from cl_lstm_jax import model, routed
from cl_lstm_jax.lanes import Packed, arrange, doublings, pack
from cl_lstm_jax.lexicon import Encoded
from cl_lstm_jax.tagging import STEPS
from cl_lstm_jax.training import cross_entropy
from lifelong_jax import consolidation
from lifelong_jax.learner import Batch, Method, Stage, State
from lifelong_jax.step import Tree

if TYPE_CHECKING:
    from cl_lstm_jax.learner import TaggerLearner

EXAMPLES_PER_DEVICE = 64  # In one dispatch of the Fisher estimate.


def add_module(learner: TaggerLearner, state: State, stage: Stage, sharing: str) -> State:
    return model.add_module(state, stage, sharing)


def keep_teacher(learner: TaggerLearner, state: State, stage: Stage) -> State:
    """LwF: the next stage's loss distils this network."""
    return state.with_arrays(teacher=state.params["network"])


def anchor_by_fisher(learner: TaggerLearner, state: State, stage: Stage) -> State:
    """EWC. Trained embeddings are frozen from here on, so only the network needs an anchor."""
    rows, tagger = learner.training_rows(stage), model.tagger_of(state)
    chosen = stage.rng("importance").permutation(len(rows))[: learner.config.importance_examples]
    encoded = model.lexicon_of(state).encode([rows[index] for index in chosen])

    def log_likelihood(params: Tree, example: tuple[jax.Array, Packed]) -> jax.Array:
        x_TRE, packed = example
        tags_TRL, intents_BI = tagger.logits(params["network"], x_TRE, packed)
        return -cross_entropy(tags_TRL, packed.tags_TR) - cross_entropy(intents_BI, packed.intents_B)

    network = {"network": state.params["network"]}
    batches = _one_by_one(encoded, np.asarray(state.params["embedding"]), learner.devices.count)
    fisher = consolidation.importance(log_likelihood, jax.numpy.square, network, batches, learner.devices)
    return consolidation.anchor(state.with_arrays(params=network), fisher).with_arrays(params=state.params)


def _one_by_one(rows: Encoded, embedding_VE: np.ndarray, devices: int) -> Iterator[Batch]:
    """Embedded utterances, each in a lane of its own."""
    size_B, count = doublings(rows.lengths_B, STEPS), devices * EXAMPLES_PER_DEVICE
    for size in np.unique(size_B):
        members = np.flatnonzero(size_B == size)
        layout = arrange(members[:, None], rows.lengths_B, lanes=1)
        for start in range(0, len(members), count):
            packed = pack(rows, layout.take(start, count))
            arrays = embedding_VE[packed.features_TRF].sum(-2), packed
            arrays = jax.tree.map(lambda array: array.reshape(devices, -1, *array.shape[1:]), arrays)
            yield Batch(arrays, min(count, len(members) - start))


_cl_lstm = functools.partial(add_module, sharing="shared")

METHODS: dict[str, Method] = {
    "cl_lstm": Method(prepare=_cl_lstm),
    "cl_lstm_minus": Method(prepare=functools.partial(add_module, sharing="none")),
    "cl_lstm_plus": Method(prepare=functools.partial(add_module, sharing="pairs")),
    "cl_lstm_ewc": Method(prepare=_cl_lstm, penalty=consolidation.penalty, consolidate=anchor_by_fisher),
    "finetune": Method(baseline=True),
    "joint": Method(joint=True),
    "lwf": Method(consolidate=keep_teacher, baseline=True),
    "ewc": Method(penalty=consolidation.penalty, consolidate=anchor_by_fisher, baseline=True),
    "routed": Method(prepare=routed.start_expert, consolidate=routed.freeze_expert),
}
