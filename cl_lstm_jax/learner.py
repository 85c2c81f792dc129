"""CL-LSTM's side of the stream loop: one tagger, which replays exemplars of earlier tasks."""

import copy
import functools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ml_collections import ConfigDict

from cl_lstm_jax import export
from cl_lstm_jax.network import model, tagging
from cl_lstm_jax.network.training import Constants, Training
from cl_lstm_jax.tasks import Input, Utterance, metrics, mistakes
from cl_lstm_jax.tasks.utterance import slots_of
from cl_lstm_jax.text import batches, exemplars, splitting
from cl_lstm_jax.text.exemplars import Exemplars
from cl_lstm_jax.text.lexicon import Lexicon
from lifelong_jax.devices import Devices
from lifelong_jax.errors import LOWER_BATCH_SIZE, UserError
from lifelong_jax.estimates import Evaluation
from lifelong_jax.learner import USUAL_BATCHES, Lesson, Method, Stage
from lifelong_jax.names import Names
from lifelong_jax.state import State, Tree
from lifelong_jax.task import Task
from lifelong_jax.text.values import value_of
from lifelong_jax.training.dispatch import in_sequence

# A row's index, the row with the model's labels, and the learner's `more_fields`.
type Answer = tuple[int, Utterance, dict[str, Any]]


class TaggerLearner:
    """Implements `lifelong_jax.learner.Learner`."""

    precision = "float32"
    memory_advice = LOWER_BATCH_SIZE
    training: ClassVar[type[Training]] = Training  # A subclass may bring another step,
    more_fields: ClassVar[Mapping[str, Any]] = {}  # more fields in each prediction, here a blank input's,
    exported: ClassVar[tuple[type, ...]] = (Lexicon, model.Shape)  # and more records that predicting needs.

    def __init__(self, config: ConfigDict, devices: Devices, method: Method) -> None:
        self.config, self.devices, self.method = config, devices, method

    def initial(self) -> State:
        return model.untrained(self.config)

    def rows(self, task: Task[Utterance], split: str) -> Sequence[Utterance]:
        """One split's rows, without their intents if the run leaves those out."""
        rows = task.rows(split)
        if self.config.intent_weight:
            return rows
        if rows and not any(row.tags for row in rows):
            raise UserError(f"{task.name} has only intents, and intent_weight=0 leaves those out.")
        return [Utterance(row.tokens, row.tags, None) for row in rows]

    def training_rows(self, stage: Stage) -> list[Utterance]:
        return self.in_words([row for task in stage.tasks for row in self.rows(task, "train")])

    def in_words(self, rows: Sequence[Utterance]) -> list[Utterance]:
        """The rows as the model reads them. It then matters little how a user's tokens were divided."""
        return list(map(splitting.split_row, rows) if self.config.split_words else rows)

    def replayed(self, state: State) -> list[Utterance]:
        """The rows of earlier tasks that are mixed into a stage's batches."""
        return (state.get(Exemplars) or Exemplars()).rows

    def prepare(self, state: State, stage: Stage) -> State:
        return model.add_words_and_labels(state, self.training_rows(stage), stage)

    def lesson(self, state: State, stage: Stage) -> Lesson | None:
        config, kept = self.config, self.replayed(state)
        encoded = state[Lexicon].encode(self.training_rows(stage) + kept)
        repeats = batches.repeats([len(task.train) for task in stage.tasks], len(kept), config)
        plan = batches.Plan(encoded, repeats, config, self.devices.count)
        training = self.training(state, self.method, config)
        constants = Constants.of(plan.updates, config, stage, self.method.constants(state))

        def validate(params: Tree) -> float:
            """The mean of the stage's own tasks' scores: earlier validation sets are gone."""
            splits = [self.rows(task, "valid") for task in stage.tasks if task.valid]
            scores = [self._score_alone(state.with_arrays(params=params), rows) for rows in splits]
            return float(np.mean([np.mean([one.score for one in each.values()]) for each in scores]))

        return Lesson(
            in_sequence(training.step),
            training.init_optimizer,
            lambda epoch: plan.epoch(functools.partial(stage.rng, "batches", epoch)),
            constants,
            validate if any(task.valid for task in stage.tasks) else None,
            config.patience,
        )

    def consolidate(self, state: State, stage: Stage) -> State:
        """Draws the task's exemplars, unless no stage can follow."""
        if self.method.joint:
            return state
        rows, rng = self.training_rows(stage), stage.rng("exemplars")
        chosen = exemplars.choose(rows, self.config.exemplars, state[Lexicon], rng)
        earlier = state.get(Exemplars) or Exemplars()
        return state.with_records(earlier.with_rows(f"task-{stage.tasks[0].id}-exemplars", chosen))

    def evaluate(self, state: State, task: Task[Utterance], split: str) -> Evaluation:
        rows, names = self.rows(task, split), Names.of(state)
        if Names in state.records:
            rows = [row._replace(intent=names.shown(row.intent)) for row in rows]
        if not rows:
            return {}
        answers = sorted(self._shown(state, self.answers(state, self.in_words(rows), scoring=True)))
        given = [
            Utterance(row.tokens, splitting.gather(answer, row.tokens), answer.intent)
            for row, (_, answer, _) in zip(rows, answers, strict=True)
        ]
        scores = _score(rows, given) | self.details(state, task, rows, answers)
        return mistakes.judged(scores, rows, given, [more.get("confidence") for *_, more in answers])

    def _shown(self, state: State, answers: Iterator[Answer]) -> Iterator[Answer]:
        """The answers with each intent under its present name."""
        if (names := state.get(Names)) is None:
            return answers
        return ((index, row._replace(intent=names.shown(row.intent)), more) for index, row, more in answers)

    def details(
        self, state: State, task: Task[Utterance], rows: Sequence[Utterance], answers: Sequence[Answer]
    ) -> Evaluation:
        """Further scores, named `metric/detail`, of a task whose `rows` got these `answers`."""
        modules = range(state[model.Shape].modules if self.config.module_scores else 0)
        return {
            f"{metric}/module_{module}": found
            for module in modules
            for metric, found in self._score_alone(state, rows, module).items()
        }

    def predict(self, state: State, inputs: Sequence[Input]) -> list[dict[str, Any]]:
        """One result for each input. An input without words gets no slots and no intent."""
        if self.config.split_words:
            inputs = list(map(splitting.split_input, inputs))
        worded = [index for index, given in enumerate(inputs) if given.tokens]
        rows = [Utterance(inputs[index].tokens, None, None) for index in worded]
        found = {
            worded[place]: _describe(inputs[worded[place]], answer, more)
            for place, answer, more in (
                self._shown(state, self.answers(state, self.in_words(rows))) if rows else ()
            )
        }
        blank = Utterance((), (), None)
        return [
            found.get(index) or _describe(given, blank, copy.deepcopy(self.more_fields))
            for index, given in enumerate(inputs)
        ]

    def answers(self, state: State, rows: Sequence[Utterance], scoring: bool = False) -> Iterator[Answer]:
        """The model's answer to each row, in any order. Rows for `scoring` have labels, and come again."""
        found = tagging.tag(state, rows, self.devices, self.config.constrained, shown=Names.of(state).shown)
        return ((index, row, {}) for index, row in found)

    def taggers(self, state: State) -> list[State]:
        """Every network that `answers` may run."""
        return [state]

    def labels(self, state: State) -> dict[str, Mapping[str, int | None]]:
        lexicons = [tagger[Lexicon] for tagger in self.taggers(state)]
        return {
            "intents": {intent: None for lexicon in lexicons for intent in lexicon.intents},
            "slots": {tag[2:]: None for lexicon in lexicons for tag in lexicon.tags if tag != "O"},
        }

    def warm_up(self, state: State) -> None:
        for count, words in USUAL_BATCHES:
            rows = [Utterance(("a",) * words, None, None)] * count
            deque(self.answers(state, rows), maxlen=0)
            for tagger in self.taggers(state):
                width = tagger[model.Shape].vectors
                vectors = [np.zeros((words, width), np.float16)] * count if width else ()
                deque(
                    tagging.tag(tagger, rows, self.devices, self.config.constrained, vectors=vectors),
                    maxlen=0,
                )

    def export(self, state: State, folder: Path) -> None:
        records = map(state.records.__getitem__, self.exported)
        export.write(
            self.config, State({"params": state.params}).with_records(*records, Names.of(state)), folder
        )

    def _score_alone(self, state: State, rows: Sequence[Utterance], module: int | None = None) -> Evaluation:
        """The scores of the tagger in `state.params`, or of one of its modules."""
        tagged = sorted(
            tagging.tag(state, self.in_words(rows), self.devices, self.config.constrained, module)
        )
        return _score(rows, [row for _, row in tagged])


def _score(gold: Sequence[Utterance], answers: Sequence[Utterance]) -> Evaluation:
    tags = [splitting.gather(answer, row.tokens) for row, answer in zip(gold, answers, strict=True)]
    return metrics.estimate(gold, tags, [answer.intent for answer in answers])


def _describe(given: Input, answer: Utterance, more: Mapping[str, Any]) -> dict[str, Any]:
    tags, slots = list(splitting.gather(answer, given.tokens)), []
    spans = slots_of(tags)
    places = given.places() if spans else ()
    for label, start, end in spans:
        first, last = places[start][0], places[end - 1][1]
        text = given.text[first:last]
        where = {"start": start, "end": end, "start_char": first, "end_char": last}
        slots.append({"label": label, "text": text, "value": value_of(text), **where})
    return {"tokens": list(given.tokens), "tags": tags, "slots": slots, "intent": answer.intent, **more}
