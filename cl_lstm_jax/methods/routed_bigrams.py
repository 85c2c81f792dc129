"""`routed` with `router=bigrams`: a frozen tagger for each task's slots and intents, chosen by the words.

Runs that were made without sums have it, since their rows are gone.
It stores no rows. `state.params` is only ever the tagger in training: each task starts a new one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from cl_lstm_jax.learner import Answer, TaggerLearner
from cl_lstm_jax.network import tagging
from cl_lstm_jax.network.model import FrozenTagger
from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.text.lexicon import fold
from lifelong_jax.estimates import Estimate, Evaluation
from lifelong_jax.learner import Stage
from lifelong_jax.names import Names
from lifelong_jax.routing.bigrams import Bigrams, Expert, Experts
from lifelong_jax.state import State
from lifelong_jax.task import Task


@dataclass(frozen=True)
class InTraining:
    """The task whose tagger is `state.params`, from `prepare` to `consolidate`."""

    task: Task[Utterance]
    bigrams: Bigrams


def _words(rows: Sequence[Utterance]) -> list[list[str]]:
    return [list(map(fold, row.tokens)) for row in rows]


def _experts(state: State) -> Experts[FrozenTagger]:
    """The frozen experts, and the one in training as it is now."""
    experts, new = state.get(Experts) or Experts(), state.get(InTraining)
    if new is None:
        return experts
    tagger = FrozenTagger.of(state)
    return experts.with_expert(Expert(new.task.id, new.task.name, new.bigrams, tagger))


class BigramLearner(TaggerLearner):
    more_fields: ClassVar[Mapping[str, Any]] = {"task": None, "confidence": None}
    exported = (*TaggerLearner.exported, Experts)

    def prepare(self, state: State, stage: Stage) -> State:
        new = InTraining(stage.tasks[0], Bigrams.of(_words(self.training_rows(stage))))
        return super().prepare(state, stage).with_records(new)

    def consolidate(self, state: State, stage: Stage) -> State:
        """Puts the trained tagger away, and leaves an untrained one for the next task."""
        blank = self.initial()
        kept = state.without(InTraining).with_records(_experts(state), *blank.records.values())
        return kept.with_arrays(params=blank.params)

    def answers(self, state: State, rows: Sequence[Utterance], scoring: bool = False) -> Iterator[Answer]:
        for expert, members, confidences in _experts(state).route(_words(rows)):
            own = [rows[index] for index in members]
            tagger, shown = expert.model.state, Names.of(state).shown
            for place, answer in tagging.tag(tagger, own, self.devices, self.config.constrained, shown=shown):
                yield members[place], answer, {"task": expert.task, "confidence": confidences[place]}

    def taggers(self, state: State) -> list[State]:
        return [expert.model.state for expert in _experts(state)]

    def details(
        self, state: State, task: Task[Utterance], rows: Sequence[Utterance], answers: Sequence[Answer]
    ) -> Evaluation:
        if all(expert.task != task.name for expert in _experts(state)):
            return {}
        return {
            "routing/accuracy": Estimate.of([100.0 * (more["task"] == task.name) for _, _, more in answers])
        }
