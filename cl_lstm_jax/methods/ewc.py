"""Online EWC (Schwarz et al. 2018): holds the network's weights in place by their Fisher information."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from cl_lstm_jax.learner import TaggerLearner
from cl_lstm_jax.methods import cl_lstm
from cl_lstm_jax.network import model
from cl_lstm_jax.network.tagging import STEPS
from cl_lstm_jax.network.training import cross_entropy
from cl_lstm_jax.text.lanes import Packed, arrange, pack
from cl_lstm_jax.text.lexicon import Encoded, Lexicon
from lifelong_jax import consolidation
from lifelong_jax.consolidation import Anchor, anchor_of, anchored_penalty
from lifelong_jax.learner import Batch, Method, Stage
from lifelong_jax.state import State, Tree
from lifelong_jax.training.packing import doublings, per_device

EXAMPLES_PER_DEVICE = 64  # In one dispatch of the Fisher estimate.


def anchor_by_fisher(learner: TaggerLearner, state: State, stage: Stage) -> State:
    """Anchors the network. Trained embeddings are frozen from here on, so they need no anchor."""
    rows, tagger = learner.training_rows(stage), model.tagger_of(state)
    chosen = stage.rng("importance").permutation(len(rows))[: learner.config.importance_examples]
    encoded = state[Lexicon].encode([rows[index] for index in chosen])

    def log_likelihood(params: Tree, example: tuple[jax.Array, Packed]) -> jax.Array:
        x_TRE, packed = example
        tags_TRL, intents_BI = tagger.logits(params["network"], x_TRE, packed)
        return -cross_entropy(tags_TRL, packed.tags_TR) - cross_entropy(intents_BI, packed.intents_B)

    network = {"network": state.params["network"]}
    batches = _one_by_one(encoded, np.asarray(state.params["embedding"]), learner.devices.count)
    fisher = consolidation.importance(log_likelihood, jax.numpy.square, network, batches, learner.devices)
    return state.with_records(Anchor.at(network, fisher, state.get(Anchor)))


def _one_by_one(rows: Encoded, embedding_VE: np.ndarray, devices: int) -> Iterator[Batch]:
    """Embedded utterances, each in a lane of its own."""
    size_B, count = doublings(rows.lengths_B, STEPS), devices * EXAMPLES_PER_DEVICE
    for size in np.unique(size_B):
        members = np.flatnonzero(size_B == size)
        layout = arrange(members[:, None], rows.lengths_B, lanes=1)
        for start in range(0, len(members), count):
            packed = pack(rows, layout.take(start, count))
            arrays = embedding_VE[packed.features_TRF].sum(-2), packed
            yield Batch(
                jax.tree.map(lambda array: per_device(array, devices), arrays),
                min(count, len(members) - start),
            )


METHOD = Method(penalty=anchored_penalty, constants=anchor_of, consolidate=anchor_by_fisher, baseline=True)
WITH_MODULES = replace(METHOD, prepare=cl_lstm.METHOD.prepare, baseline=False)  # On top of CL-LSTM.
