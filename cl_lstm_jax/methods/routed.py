"""`routed`: a classifier from sums over rows gives the intent, and chooses a frozen expert for the slots.

It stores no rows. `state.params` only ever holds the experts that the present stage trains.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ml_collections import ConfigDict

from cl_lstm_jax import export
from cl_lstm_jax.experts import decisions, pupils, training
from cl_lstm_jax.experts.store import SlotExpert, SlotExperts, difference
from cl_lstm_jax.learner import Answer, TaggerLearner
from cl_lstm_jax.methods.routed_bigrams import BigramLearner
from cl_lstm_jax.network import tagging
from cl_lstm_jax.network.model import FrozenTagger
from cl_lstm_jax.tasks import Utterance
from lifelong_jax.backbones.sentences import Vectors
from lifelong_jax.devices import Devices
from lifelong_jax.estimates import AGREEMENT, Estimate, Evaluation
from lifelong_jax.learner import Contradiction, Lesson, Method, Stage
from lifelong_jax.names import Names
from lifelong_jax.routing import bigrams, contradictions
from lifelong_jax.routing.classifier import OUT_OF_SCOPE
from lifelong_jax.routing.router import Reader, Router
from lifelong_jax.state import State
from lifelong_jax.task import Task

_WORDS_REMEMBERED = 250_000  # Of the rows that are scored after every stage. Their vectors take about 0.5 GB.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InTraining:
    """The stage's pupils by name, from `prepare` to `consolidate`."""

    task: str
    pupils: Mapping[str, training.Prepared]


def _experts(state: State) -> SlotExperts:
    """The frozen experts, and the stage's pupils as they are now."""
    experts, new = state.get(SlotExperts) or SlotExperts(), state.get(InTraining)
    if new is None:
        return experts
    added = []
    for name, (pupil, first, _) in new.pupils.items():
        tagger, parent = FrozenTagger.of(first.with_arrays(params=state.params[name])), pupil.parent
        rows, slots = len(pupil.members), dict(pupil.slots)
        if parent and pupil.succeeds:
            rows, slots = rows + parent.rows, dict(pupil.slots + Counter(parent.slots))
        changes = difference(tagger, experts.tagger(parent) if parent else None)
        added.append(
            SlotExpert(name, new.task, parent.name if parent else None, pupil.classes, rows, slots, *changes)
        )
    return experts.with_experts(added)


class RoutedLearner(TaggerLearner):
    more_fields: ClassVar[Mapping[str, Any]] = decisions.BLANK

    def __init__(self, config: ConfigDict, devices: Devices, method: Method) -> None:
        super().__init__(config, devices, method)
        self._reader: Reader | None = None
        self._scored: dict[tuple[Utterance, ...], list[Vectors]] = {}
        self._taught: tuple[int, dict[tuple[str, ...], Vectors]] = (
            0,
            {},
        )  # A task's id, and its rows' vectors.

    def reader(self, state: State) -> Reader:
        self._reader = self._reader or Reader.reopen(state, self.devices)
        return self._reader

    def initial(self) -> State:
        self._reader, state = Reader.start(self.config.encoder, self.config.encoder_prefix, self.devices)
        return state

    def prepare(self, state: State, stage: Stage) -> State:
        """Adds the task to the classifier, and makes the experts that its tagged rows will train."""
        (task,), rows, reader = stage.tasks, self.training_rows(stage), self.reader(state)
        texts, labels = [row.tokens for row in rows], [row.intent for row in rows]
        vectors = self._training_vectors(reader, task, rows)
        router = state[Router].with_task(reader.statistics(task.id, task.name, texts, vectors, labels))

        experts, new = _experts(state), {}
        for number, pupil in enumerate(pupils.assign(rows, [label or task.id for label in labels], experts)):
            own, words = [rows[n] for n in pupil.members], _words([vectors[n] for n in pupil.members])
            name = f"task-{task.id}-expert" + (f"-{number + 1}" if number else "")
            parent = experts.tagger(pupil.parent) if pupil.parent else None
            new[name] = training.prepare(pupil, parent, own, words, self.config, stage)
        params = {name: prepared.first.params for name, prepared in new.items()}
        return state.with_records(router, InTraining(task.name, new)).with_arrays(params=params)

    def _training_vectors(
        self, reader: Reader, task: Task[Utterance], rows: Sequence[Utterance]
    ) -> list[Vectors]:
        """A task is prepared without its held-out rows and then with them, but each row is encoded once."""
        known = self._taught[1] if self._taught[0] == task.id else {}
        new = list(dict.fromkeys(row.tokens for row in rows if row.tokens not in known))
        tagged = any(row.tags for row in (*task.train, *task.held_back))
        known |= zip(new, reader.vectors(new, tagged), strict=True)
        self._taught = task.id, known if task.held_back else {}
        return [known[row.tokens] for row in rows]

    def lesson(self, state: State, stage: Stage) -> Lesson | None:
        new = state[InTraining].pupils
        return (
            training.lesson(new, state, stage, self.method, self.config, self.devices.count) if new else None
        )

    def consolidate(self, state: State, stage: Stage) -> State:
        return state.with_records(_experts(state)).without(InTraining).with_arrays(params={})

    def answers(self, state: State, rows: Sequence[Utterance], scoring: bool = False) -> Iterator[Answer]:
        reader, classifier, experts = self.reader(state), state[Router].classifier, _experts(state)
        assert classifier is not None
        if (names := Names.of(state)).dropped:
            classifier = classifier.only(
                np.array([not one.label or bool(names.shown(one.label)) for one in classifier.classes])
            )
        texts, tagged = (
            [row.tokens for row in rows],
            any(row.tags for row in rows) if scoring else bool(experts.parts),
        )
        vectors = self._scored.get(tuple(rows)) if scoring else None
        if vectors is None:
            vectors = reader.vectors(texts, tagged)
            if (
                scoring
                and sum(len(row.tokens) for kept in (rows, *self._scored) for row in kept)
                <= _WORDS_REMEMBERED
            ):
                self._scored[tuple(rows)] = vectors
        serving = experts.serving if tagged else {}
        decided = [
            one
            for verdicts in reader.verdicts(classifier, texts, vectors)
            for one in decisions.decide(verdicts, classifier.classes, serving, names)
        ]
        given: dict[SlotExpert | None, list[int]] = {}
        for index, decision in enumerate(decided):
            given.setdefault(decision.expert, []).append(index)
        for expert, members in given.items():
            own = [Utterance(texts[n], ("O",) * len(texts[n]), decided[n].intent) for n in members]
            found: Iterator[tuple[int, Utterance]] = enumerate(own)
            if expert:
                tagger, words = experts.tagger(expert).state, _words([vectors[n] for n in members])
                found = tagging.tag(tagger, own, self.devices, self.config.constrained, vectors=words)
            for place, answer in found:
                yield members[place], own[place]._replace(tags=answer.tags), decided[members[place]].fields

    def details(
        self, state: State, task: Task[Utterance], rows: Sequence[Utterance], answers: Sequence[Answer]
    ) -> Evaluation:
        """How many rows are flagged as out of scope, of those that are marked so and of the others."""
        flags: dict[str, list[float]] = {}
        for row, (_, _, more) in zip(rows, answers, strict=True):
            kind = "caught" if row.intent in OUT_OF_SCOPE else "flagged"
            flags.setdefault(f"out_of_scope/{kind}", []).append(100.0 * more["out_of_scope"])
        found = {name: Estimate.of(values) for name, values in flags.items()}
        if any(part.value.task == task.name for part in state[Router].tasks):
            intents = {row.intent for row in rows} - {None}
            found["routing/accuracy"] = Estimate.of(
                [100.0 * (more["task"] == task.name or one.intent in intents) for _, one, more in answers]
            )
        return found

    def taggers(self, state: State) -> list[State]:
        experts = _experts(state)
        return [experts.tagger(expert).state for expert in dict.fromkeys(experts.serving.values())]

    def labels(self, state: State) -> dict[str, Mapping[str, int | None]]:
        router, rows = state[Router], Counter[str | None]()
        for part in router.tasks:
            rows.update(dict(zip(part.value.labels, part.value.counts_C.tolist(), strict=True)))
        classes = router.classifier.classes if router.classifier else ()
        return super().labels(state) | {
            "intents": {one.label: rows.get(one.label) for one in classes if one.label}
        }

    def export(self, state: State, folder: Path) -> None:
        router = self.reader(state).exported(state[Router])
        export.write(
            self.config,
            State({"params": {}}).with_records(router, _experts(state).in_use(), Names.of(state)),
            folder,
        )


def _words(vectors: Sequence[Vectors]) -> list[np.ndarray]:
    return [one.words_NW for one in vectors if one.words_NW is not None]


def agreement(
    learner: TaggerLearner, before: State, after: State, stage: Stage, metrics: Mapping[str, str]
) -> dict[str, Evaluation]:
    """For tasks that have no rows to score: whether each of their intents' means is answered as before."""
    if Router not in before.records:
        return {}
    found = {
        part.value.task: before[Router].agreement(after[Router], part.value)
        for part in before[Router].tasks
        if part.value.task in metrics
    }
    return {task: {AGREEMENT: Estimate.of(hits)} for task, hits in found.items() if hits}


def forget(state: State, task_id: int, task: str) -> State:
    if earlier := state.get(bigrams.Experts):
        return state.with_records(
            bigrams.Experts(tuple(part for part in earlier.parts if part.value.task_id != task_id))
        )
    router, experts = state[Router].without_task(task_id), _experts(state)
    if heirs := list(dict.fromkeys(expert.task for expert in experts.heirs(task))):
        logger.warning(
            "The slot experts of %s were trained from one of %s. They stay, with what they inherited: its "
            "weights, the embeddings of its hashed words, and its slots, which they can still predict. To "
            "be rid of that, forget those tasks too, and learn them again.",
            ", ".join(heirs),
            task,
        )
    classes = {one.key for one in router.classifier.classes} if router.classifier else set()
    return state.with_records(router, experts.without(task, classes))


def contradicted(before: State, prepared: State) -> Iterable[Contradiction]:
    if Router not in before.records:
        return ()
    present = Names.of(before).present
    return contradictions.find(
        before[Router], prepared[Router], lambda intent: ("", present.get(intent, intent))
    )


def _learner(config: ConfigDict, devices: Devices, method: Method) -> TaggerLearner:
    return (BigramLearner if config.router == "bigrams" else RoutedLearner)(config, devices, method)


METHOD = Method(
    learner=_learner,
    memory=(Router, bigrams.Experts),
    agreement=agreement,
    forget=forget,
    contradictions=contradicted,
)
