"""A tagger as a `State` holds it, and how it grows.

params: {"embedding": [words, E], "network": the `Tagger`'s}
facts:  {"lexicon": the `Lexicon`'s fields, "cell": {"hidden", "modules", "sharing"}, "frozen_words": count}
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from cl_lstm_jax.lanes import Packed
from cl_lstm_jax.lexicon import Lexicon
from cl_lstm_jax.network import Tagger
from cl_lstm_jax.tasks import Utterance
from lifelong_jax.devices import fetch
from lifelong_jax.learner import Stage, State
from lifelong_jax.step import Tree

EMBEDDING_SCALE = 0.1


def untrained(config: ConfigDict) -> State:
    facts = {
        "lexicon": vars(Lexicon(config.subwords)),
        "cell": {"hidden": config.hidden_size, "modules": 1, "sharing": "none"},
        "frozen_words": 0,
    }
    return State({"params": {"embedding": np.zeros((1, config.embedding_size), np.float32)}}, facts)


def lexicon_of(state: State) -> Lexicon:
    return Lexicon(**state.facts["lexicon"])


def tagger_of(state: State) -> Tagger:
    lexicon = lexicon_of(state)
    # A model that has seen no intent keeps one unused column, because a checkpoint holds no empty array.
    return Tagger(**state.facts["cell"], tags=len(lexicon.tags), intents=max(1, len(lexicon.intents)))


def add_words_and_labels(state: State, rows: Sequence[Utterance], stage: Stage) -> State:
    """Makes room for these rows, and freezes the embeddings that were trained before."""
    lexicon, old_VE = lexicon_of(state).grown(rows), fetch(state.params["embedding"])
    shape = len(lexicon.words) - len(old_VE), old_VE.shape[1]
    new_VE = EMBEDDING_SCALE * stage.rng("embedding").standard_normal(shape, np.float32)
    state = state.with_facts(lexicon=vars(lexicon), frozen_words=len(old_VE) * ("network" in state.params))
    return _fill(state.with_arrays(params=state.params | {"embedding": np.vstack([old_VE, new_VE])}), stage)


def add_module(state: State, stage: Stage, sharing: str) -> State:
    """One module for each stage. All but the newest are frozen."""
    cell = state.facts["cell"] | {"modules": stage.index + 1, "sharing": sharing}
    return _fill(state.with_facts(cell=cell), stage)


def frozen(state: State) -> Tree:
    """For each leaf of the network, whether it is frozen."""
    old = {f"module_{module}" for module in range(state.facts["cell"]["modules"] - 1)}
    return jax.tree.map_with_path(lambda path, _: path[1].key in old, state.params["network"])


def _fill(state: State, stage: Stage) -> State:
    """Initialises the weights that the facts call for and the parameters lack. New labels start at zero."""
    tagger, width = tagger_of(state), state.params["embedding"].shape[1]
    # The heads start at zero, so one program initialises every lexicon.
    fresh = _initialise(dataclasses.replace(tagger, tags=1, intents=1), width, stage.key("network"))
    known = dict(jax.tree.leaves_with_path(fetch(state.params.get("network", {}))))
    labels = {"slot_head": tagger.tags, "intent_head": tagger.intents}

    def keep(path: Tree, leaf: np.ndarray) -> np.ndarray:
        leaf = known.get(path, leaf)
        missing = labels.get(path[0].key, leaf.shape[-1]) - leaf.shape[-1]
        return np.pad(leaf, [(0, 0)] * (leaf.ndim - 1) + [(0, missing)])

    return state.with_arrays(params=state.params | {"network": jax.tree.map_with_path(keep, fetch(fresh))})


@functools.partial(jax.jit, static_argnums=(0, 1))
def _initialise(tagger: Tagger, width: int, key: jax.Array) -> Tree:
    place_B = np.zeros(1, np.int32)
    packed = Packed(None, np.zeros((1, 1), np.float32), None, place_B, place_B, place_B, None)
    return tagger.init(key, np.zeros((1, 1, width), np.float32), packed)["params"]
