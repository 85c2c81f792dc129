"""A tagger as a `State` holds it, and how it grows.

Its params are {"embedding": [words, E], "network": the `Tagger`'s}. It has a `Lexicon` and a `Shape`.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from ml_collections import ConfigDict

from cl_lstm_jax.network.tagger import Tagger
from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.text.lanes import Packed
from cl_lstm_jax.text.lexicon import Lexicon
from lifelong_jax.devices import fetch
from lifelong_jax.freezing import freeze
from lifelong_jax.learner import Stage
from lifelong_jax.state import State, Tree, record

EMBEDDING_SCALE = 0.1


@record("cl_lstm.shape")
@dataclass(frozen=True)
class Shape:
    """The shape of the recurrent cell."""

    hidden: int  # Units in each module.
    modules: int = 1
    sharing: str = "none"  # Which links the modules have; see `tagger.links`.
    vectors: int = 0  # The width of the encoder's word vectors, if it reads any.


@record("cl_lstm.frozen_tagger")
@dataclass(frozen=True)
class FrozenTagger:
    """A trained tagger, apart from any run."""

    params: Tree
    lexicon: Lexicon
    shape: Shape

    @classmethod
    def of(cls, state: State) -> FrozenTagger:
        return cls(fetch(state.params), state[Lexicon], state[Shape])

    @property
    def state(self) -> State:
        return State({"params": self.params}).with_records(self.lexicon, self.shape)


def untrained(config: ConfigDict) -> State:
    """A tagger that knows no word, and has no network yet."""
    params = {"embedding": np.zeros((1, config.embedding_size), np.float32)}
    return State({"params": params}).with_records(
        Lexicon(config.subwords, hashed=config.hash_words), Shape(config.hidden_size)
    )


def tagger_of(state: State) -> Tagger:
    lexicon, shape = state[Lexicon], state[Shape]
    # A model that has seen no intent keeps one unused column, so that no array is empty.
    return Tagger(shape.hidden, shape.modules, shape.sharing, len(lexicon.tags), max(1, len(lexicon.intents)))


def add_words_and_labels(state: State, rows: Sequence[Utterance], stage: Stage) -> State:
    """Makes room for these rows, and freezes the embeddings that were trained before."""
    if "network" in state.params:
        state = freeze(state, f"words-{stage.index}", lambda path: path == "embedding")
    lexicon, old_VE = state[Lexicon].grown(rows), fetch(state.params["embedding"])
    shape = len(lexicon.words) - len(old_VE), old_VE.shape[1]
    new_VE = EMBEDDING_SCALE * stage.rng("embedding").standard_normal(shape, np.float32)
    params = state.params | {"embedding": np.vstack([old_VE, new_VE])}
    return reshaped(state.with_arrays(params=params).with_records(lexicon), stage)


def reshaped(state: State, stage: Stage) -> State:
    """Initialises the weights that the state's records call for and it lacks. New labels start at zero."""
    tagger, width = tagger_of(state), state.params["embedding"].shape[1]
    # The heads start at zero, so one program initialises every lexicon.
    fresh = _initialise(
        dataclasses.replace(tagger, tags=1, intents=1), width, state[Shape].vectors, stage.key("network")
    )
    known = dict(jax.tree.leaves_with_path(fetch(state.params.get("network", {}))))
    labels = {"slot_head": tagger.tags, "intent_head": tagger.intents}

    def keep(path: Tree, leaf: np.ndarray) -> np.ndarray:
        leaf = known.get(path, leaf)
        missing = labels.get(path[0].key, leaf.shape[-1]) - leaf.shape[-1]
        return np.pad(leaf, [(0, 0)] * (leaf.ndim - 1) + [(0, missing)])

    return state.with_arrays(params=state.params | {"network": jax.tree.map_with_path(keep, fetch(fresh))})


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _initialise(tagger: Tagger, width: int, vectors: int, key: jax.Array) -> Tree:
    place_B = np.zeros(1, np.int32)
    packed = Packed(
        None,
        np.zeros((1, 1), np.float32),
        None,
        place_B,
        place_B,
        place_B,
        None,
        np.zeros((1, 1, vectors), np.float16) if vectors else None,
    )
    return tagger.init(key, np.zeros((1, 1, width), np.float32), packed)["params"]
