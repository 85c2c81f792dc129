"""What the stream loop and the commands ask of CL-LSTM."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from cl_lstm_jax import batches, exemplars, export, metrics, model, routed, router, tagging
from cl_lstm_jax.methods import METHODS
from cl_lstm_jax.tasks import Input, Utterance
from cl_lstm_jax.training import Training
from cl_lstm_jax.values import value_of
from lifelong_jax.devices import Devices
from lifelong_jax.errors import UserError
from lifelong_jax.estimates import Estimate, Evaluation
from lifelong_jax.learner import Lesson, Stage, State
from lifelong_jax.step import Tree
from lifelong_jax.task import Task

type Route = dict[str, Any]


@dataclass
class TaggerLearner:
    config: ConfigDict
    devices: Devices
    precision: str = "float32"

    def initial(self) -> State:
        return model.untrained(self.config)

    def rows(self, task: Task[Utterance], split: str) -> Sequence[Utterance]:
        rows = task.rows(split)
        if self.config.intent_weight:
            return rows
        if rows and not any(row.tags for row in rows):
            raise UserError(f"{task.name} has only intents, and intent_weight=0 leaves those out.")
        return [Utterance(row.tokens, row.tags, None) for row in rows]

    def training_rows(self, stage: Stage) -> list[Utterance]:
        return [row for task in stage.tasks for row in self.rows(task, "train")]

    def prepare(self, state: State, stage: Stage) -> State:
        return model.add_words_and_labels(state, self.training_rows(stage), stage)

    def lesson(self, state: State, stage: Stage) -> Lesson:
        config, kept = self.config, [Utterance(*row) for row in state.facts.get("exemplars", [])]
        encoded = model.lexicon_of(state).encode(self.training_rows(stage) + kept)
        repeats = batches.repeats([len(task.train) for task in stage.tasks], len(kept), config)
        plan = batches.Plan(encoded, repeats, config, self.devices.count)
        training = Training(state, METHODS[config.method], config)
        constants = {
            "rate": np.float32(config.learning_rate),
            "updates": np.int32(plan.updates * config.epochs),
            "seed": np.int32(stage.rng("dropout").integers(2**31)),
            "arrays": {name: tree for name, tree in state.arrays.items() if name not in routed.OWN_ARRAYS},
        }

        def validate(params: Tree) -> float:
            """The mean of the stage's own tasks' scores: earlier validation sets are gone."""
            splits = [self.rows(task, "valid") for task in stage.tasks if task.valid]
            scores = [_score(rows, self._tag(state.with_arrays(params=params), rows)) for rows in splits]
            return float(np.mean([np.mean([one.score for one in each.values()]) for each in scores]))

        return Lesson(
            training.step,
            training.init_optimizer,
            lambda epoch: plan.epoch(functools.partial(stage.rng, "batches", epoch)),
            constants,
            validate if any(task.valid for task in stage.tasks) else None,
            config.patience,
        )

    def consolidate(self, state: State, stage: Stage) -> State:
        """Draws the task's exemplars. Methods that replay nothing keep none."""
        if routed.is_routed(state) or METHODS[self.config.method].joint:
            return state
        rows, rng = self.training_rows(stage), stage.rng("exemplars")
        chosen = exemplars.choose(rows, self.config.exemplars, model.lexicon_of(state), rng)
        return state.with_facts(exemplars=[*state.facts.get("exemplars", []), *map(list, chosen)])

    def evaluate(self, state: State, task: Task[Utterance], split: str) -> Evaluation:
        rows = self.rows(task, split)
        if not rows:
            return {}
        _, answers, routes = zip(*sorted(self._answers(state, rows)), strict=True)
        scores = _score(rows, answers)
        if task.name in state.facts.get("routes", ()):
            scores["routing/accuracy"] = Estimate.of(
                [100.0 * (route["task"] == task.name) for route in routes]
            )
        if self.config.module_scores and not routed.is_routed(state):
            for module in range(state.facts["cell"]["modules"]):
                alone = _score(rows, self._tag(state, rows, module))
                scores |= {f"{metric}/module_{module}": value for metric, value in alone.items()}
        return scores

    def predict(self, state: State, inputs: Sequence[Input]) -> list[dict[str, Any]]:
        """An input without words gets no slots, no intent and no task."""
        worded = [index for index, given in enumerate(inputs) if given.tokens]
        rows = [Utterance(inputs[index].tokens, None, None) for index in worded]
        found = {
            worded[place]: _describe(inputs[worded[place]], answer, route)
            for place, answer, route in (self._answers(state, rows) if rows else ())
        }
        blank = Utterance((), (), None), dict.fromkeys(("task", "confidence") * routed.is_routed(state))
        return [found.get(index) or _describe(given, *blank) for index, given in enumerate(inputs)]

    def export(self, state: State, folder: Path) -> None:
        export.write(self.config, state, folder)

    def _tag(
        self, state: State, rows: Sequence[Utterance], only_module: int | None = None
    ) -> list[Utterance]:
        return [row for _, row in sorted(self._tagged(state, rows, only_module))]

    def _tagged(
        self, state: State, rows: Sequence[Utterance], only_module: int | None = None
    ) -> Iterator[tuple[int, Utterance]]:
        return tagging.tag(state, rows, self.devices, self.config.constrained, only_module)

    def _answers(self, state: State, rows: Sequence[Utterance]) -> Iterator[tuple[int, Utterance, Route]]:
        """In any order: a row's index, the labelled row and, from a routed model, its task."""
        if not routed.is_routed(state):
            yield from ((index, answer, {}) for index, answer in self._tagged(state, rows))
            return
        probability_BK = router.probabilities(state.arrays["router"], rows)
        choice_B, confidences = probability_BK.argmax(1), probability_BK.max(1).round(4).tolist()
        for number in np.unique(choice_B):
            members, task = np.flatnonzero(choice_B == number).tolist(), state.facts["routes"][number]
            for place, answer in self._tagged(routed.expert(state, number), [rows[n] for n in members]):
                yield members[place], answer, {"task": task, "confidence": confidences[members[place]]}


def _score(gold: Sequence[Utterance], answers: Sequence[Utterance]) -> Evaluation:
    return metrics.estimate(gold, [row.tags or () for row in answers], [row.intent for row in answers])


def _describe(given: Input, answer: Utterance, route: Route) -> dict[str, Any]:
    tags, slots = list(answer.tags or ()), []
    for label, start, end in metrics.spans(tags):
        text = given.typed(start, end)
        slots.append({"label": label, "text": text, "value": value_of(text), "start": start, "end": end})
    return {"tokens": list(given.tokens), "tags": tags, "slots": slots, "intent": answer.intent, **route}
