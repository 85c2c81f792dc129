"""`routed`: one frozen tagger for each task, and a router that chooses among them from the words alone.

It stores no rows. `state.params` is only ever the tagger in training: each task starts a new one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cl_lstm_jax.learner import Answer, TaggerLearner
from cl_lstm_jax.network import model, tagging
from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.text.lexicon import Lexicon, fold
from lifelong_jax.devices import fetch
from lifelong_jax.estimates import Estimate, Evaluation
from lifelong_jax.learner import Method, Stage
from lifelong_jax.routing.experts import Expert, Experts
from lifelong_jax.routing.router import Bigrams
from lifelong_jax.state import State, Tree, record
from lifelong_jax.task import Task


@record("cl_lstm.frozen_tagger")
@dataclass(frozen=True)
class FrozenTagger:
    params: Tree
    lexicon: Lexicon
    shape: model.Shape

    @property
    def state(self) -> State:
        return State({"params": self.params}).with_records(self.lexicon, self.shape)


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
    tagger = FrozenTagger(fetch(state.params), state[Lexicon], state[model.Shape])
    return experts.with_expert(Expert(new.task.id, new.task.name, new.bigrams, tagger))


class RoutedLearner(TaggerLearner):
    memory = Experts
    more_fields = ("task", "confidence")
    exported = (*TaggerLearner.exported, Experts)

    def prepare(self, state: State, stage: Stage) -> State:
        new = InTraining(stage.tasks[0], Bigrams.of(_words(self.training_rows(stage))))
        return super().prepare(state, stage).with_records(new)

    def consolidate(self, state: State, stage: Stage) -> State:
        """Puts the trained tagger away, and leaves an untrained one for the next task."""
        blank = self.initial()
        kept = state.without(InTraining).with_records(_experts(state), *blank.records.values())
        return kept.with_arrays(params=blank.params)

    def answers(self, state: State, rows: Sequence[Utterance]) -> Iterator[Answer]:
        for expert, members, confidences in _experts(state).route(_words(rows)):
            own = [rows[index] for index in members]
            for place, answer in tagging.tag(expert.model.state, own, self.devices, self.config.constrained):
                yield members[place], answer, {"task": expert.task, "confidence": confidences[place]}

    def details(
        self, state: State, task: Task[Utterance], rows: Sequence[Utterance], answers: Sequence[Answer]
    ) -> Evaluation:
        if all(expert.task != task.name for expert in _experts(state)):
            return {}
        return {
            "routing/accuracy": Estimate.of([100.0 * (more["task"] == task.name) for _, _, more in answers])
        }


METHOD = Method(learner=RoutedLearner)
