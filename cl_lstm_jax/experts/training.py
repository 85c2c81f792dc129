"""Trains a stage's pupils in one lesson. Each has its own weights, optimiser state and count of updates."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from cl_lstm_jax.experts.pupils import Pupil
from cl_lstm_jax.network import model
from cl_lstm_jax.network.model import FrozenTagger
from cl_lstm_jax.network.training import Constants, Training
from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.text import batches
from cl_lstm_jax.text.lexicon import UNKNOWN, Encoded, Lexicon
from lifelong_jax.config import override
from lifelong_jax.freezing import Frozen
from lifelong_jax.learner import Batch, LazyBatches, Lesson, Method, Stage
from lifelong_jax.state import State, Tree
from lifelong_jax.step import Metrics, TrainState
from lifelong_jax.training.dispatch import in_sequence

_PASSES = 50  # The most that an epoch shows one row, unless that makes too few updates.
_FIRST_UPDATES = 128  # The fewest, over all epochs, for an expert that succeeds no other.
_USUAL_ROWS = 1500  # An expert of so many rows has `config.dropout` itself.


class Prepared(NamedTuple):
    """A pupil that is ready to be trained."""

    pupil: Pupil
    first: State  # Its tagger before training.
    rows: Encoded


def prepare(
    pupil: Pupil,
    parent: FrozenTagger | None,
    rows: Sequence[Utterance],
    vectors: Sequence[np.ndarray],
    config: ConfigDict,
    stage: Stage,
) -> Prepared:
    """Makes a tagger with room for the pupil's `rows`. One with a `parent` starts with that one's answers."""
    if parent is None:
        blank = model.untrained(config)
        shape = replace(blank[model.Shape], vectors=vectors[0].shape[1] if vectors else 0)
        blank = blank.with_records(replace(blank[Lexicon], reads_intent=True), shape)
        first = model.add_words_and_labels(blank, rows, _unplaced(stage))
    else:
        first = model.add_words_and_labels(parent.state, rows, _unplaced(stage)).without(Frozen)
        table_VE, head = first.params["embedding"], first.params["network"]["slot_head"]
        table_VE[len(parent.lexicon.words) :] = table_VE[UNKNOWN]
        # A new slot's words have been outside any so far, so its tags start just behind O.
        known = len(parent.lexicon.tags)
        head["kernel"][:, known:], head["bias"][known:] = head["kernel"][:, :1], head["bias"][0] - 2
    return Prepared(pupil, first, first[Lexicon].encode(rows, vectors))


def _unplaced(stage: Stage) -> Stage:
    """An expert's random numbers do not depend on its task's place in the stream."""
    return replace(stage, index=0)


def _settings(config: ConfigDict, prepared: Prepared) -> ConfigDict:
    """The run's settings, fitted to one pupil by rules chosen on validation rows of SNIPS and Restaurant."""
    pupil, reads_vectors = prepared.pupil, prepared.rows.vectors_NW is not None
    rows, parent = len(pupil.members), pupil.parent
    total = rows + (parent.rows if parent else 0)
    if parent and pupil.succeeds:
        # A few rows move a well-trained parent little, but enough to be learned: more, with a new slot.
        pull = math.sqrt(rows / total)
        least_pull, least_updates = (0.1, 4) if pupil.slots.keys() <= parent.slots.keys() else (0.3, 8)
    else:
        pull, least_pull = max(0.6, math.sqrt(rows / total)), 0
        least_updates = math.ceil(_FIRST_UPDATES / config.epochs)
    shown = max(int(_PASSES * pull * rows), least_updates * config.batch_size)
    own = {
        "min_epoch_examples": min(config.min_epoch_examples, shown),
        "learning_rate": config.learning_rate * max(pull, least_pull) * (0.5 if reads_vectors else 1),
        # The fewer the rows, the sooner they are learned by heart.
        "dropout": min(config.dropout * min(1.6, (_USUAL_ROWS / total) ** 0.25), max(config.dropout, 0.65)),
        # With word vectors, a rare word needs no embedding of its own.
        "rare_word_dropout": config.rare_word_dropout * (10 if reads_vectors else 1),
    }
    return override(config, own)


def lesson(
    pupils: Mapping[str, Prepared],
    state: State,
    stage: Stage,
    method: Method,
    config: ConfigDict,
    devices: int,
) -> Lesson:
    """The lesson for a `state` whose weights are the pupils', by name. An epoch takes them in turn."""
    stage, trainings, plans, constants = _unplaced(stage), {}, {}, {}
    for name, prepared in pupils.items():
        own = _settings(config, prepared)
        plans[name] = batches.Plan(
            prepared.rows, batches.repeats([len(prepared.pupil.members)], 0, own), own, devices
        )
        trainings[name] = Training(prepared.first, method, own)
        constants[name] = Constants.of(plans[name].updates, own, stage, method.constants(state))

    def init_optimizer(params: Tree) -> Tree:
        return {name: (one.init_optimizer(params[name]), jnp.int32(0)) for name, one in trainings.items()}

    def step(state: TrainState, batch: Tree, constants: Tree) -> tuple[TrainState, Metrics]:
        ((name, stacked),) = batch.items()
        before = TrainState(state.params[name], *state.opt_state[name])
        after, metrics = in_sequence(trainings[name].step)(before, stacked, constants[name])
        params, opt_state = state.params | {name: after.params}, state.opt_state | {name: tuple(after[1:])}
        return TrainState(params, opt_state, state.step + after.step - before.step), metrics

    def epoch(number: int) -> Sequence[Batch]:
        own = {
            name: plan.epoch(functools.partial(stage.rng, "batches", number)) for name, plan in plans.items()
        }
        turns = [(name, index) for name, each in own.items() for index in range(len(each))]

        def make(turn: int) -> Batch:
            name, index = turns[turn]
            arrays, examples = own[name][index]
            return Batch({name: arrays}, examples)

        return LazyBatches(len(turns), make)

    return Lesson(step, init_optimizer, epoch, constants)
