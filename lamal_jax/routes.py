"""Which task's adapter answers an input. The question narrows the choice, and the shared router makes it.

The router has a class for each label of each question of each task, or for free text, one for the question.
So it also has a view of the label, which leans the adapter's choice.

Axes: B inputs, K the router's classes, Q the questions of all tasks, C one question's labels.
"""

import functools
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lamal_jax.model import LearnedTask
from lamal_jax.tasks import Example
from lamal_jax.text import questions
from lamal_jax.text.questions import OTHER, Question
from lifelong_jax.routing.classifier import Classifier
from lifelong_jax.routing.router import Reader, Router
from lifelong_jax.routing.statistics import Statistics
from lifelong_jax.task import Task
from lifelong_jax.text import words

# The weight of the router's log-probability of a label, beside the adapter's, grows with the labels up to a
# limit: of two sentiments the adapter knows more, and of many intents the router does.
LEANING, MOST_LEANING = 0.15, 3.0
_FEW_ROWS = 30  # An adapter of so many rows gets 1 more of it: the router has the rows of other tasks too.
_UNKNOWN_WORDING = 0.02  # The chance that a standing question comes in other words, beside a free one's.
_WORDS_READ = 96  # Of a long text.
_STEADY_ROWS = 5


class Route(NamedTuple):
    task: int  # Its place among the learned ones.
    question: Question
    probability: float = 1.0  # That the answer is among the question's labels.
    labels_C: np.ndarray | None = None  # The router's probability of each.


def _text(example: Example, standing: Collection[str]) -> list[str]:
    """A standing question says nothing about a row, and would blur what does."""
    asks = questions.key_of(example.question) not in standing or not example.context
    text = f"{example.question} {example.context}" if asks else example.context
    return list(words.split(text[: 20 * _WORDS_READ])[:_WORDS_READ]) or ["."]


def statistics(reader: Reader, task: Task[Example], asked: Sequence[Question]) -> Statistics:
    """The router's sums over the task's training rows. A class is named by its task, question and label."""
    by_key = {question.key: question for question in asked}
    texts, classes = [_text(row, by_key) for row in task.train], []
    for row in task.train:
        question = by_key.get(questions.key_of(row.question) if row.context else OTHER) or by_key[OTHER]
        classes.append(json.dumps([task.name, question.key, row.answers[0] if question.labels else ""]))
    found = reader.statistics(task.id, task.name, texts, reader.vectors(texts), classes)
    names = [words.split(json.loads(name or "")[2].replace("_", " ")) for name in found.labels]
    names_CF = reader.features(names, reader.vectors(names))
    # Free text has no name to learn from.
    return replace(found, names_CF=np.where([[bool(name)] for name in names], names_CF, found.means_CF))


def meaning(name: str) -> tuple[str, str] | None:
    """A class's question and label, or None for free text."""
    _, key, label = json.loads(name)
    return (key, label) if label else None


class _Classes:
    """The router's classes, by the question that each belongs to."""

    def __init__(self, classifier: Classifier, tasks: Sequence[LearnedTask]) -> None:
        self.routes = [Route(n, question) for n, task in enumerate(tasks) for question in task.questions]
        self.asked = [route.question for route in self.routes]
        places = {(tasks[route.task].name, route.question.key): n for n, route in enumerate(self.routes)}
        named = [json.loads(one.label or "") for one in classifier.classes]
        self.question_K = np.array([places[task, key] for task, key, _ in named])
        self.labels, self.label_K = np.unique([label for *_, label in named], return_inverse=True)
        # Of two adapters for the same kind of text, the one that saw more rows is the better.
        rows_Q = np.array([0 if route.question.labels else tasks[route.task].rows for route in self.routes])
        self.trust_Q = np.where(rows_Q, rows_Q / rows_Q.max(initial=1), 1)

    def prior(self, key: str) -> np.ndarray:
        """[Q]: how likely an input whose question has this key is to belong to each."""
        keys_Q = np.array([one.key for one in self.asked])
        if key == OTHER or key not in keys_Q:
            return self.trust_Q * np.where(
                keys_Q == OTHER, 1, 1 if key == questions.key_of("") else _UNKNOWN_WORDING
            )
        return self.trust_Q * (keys_Q == key)

    def route(self, probability_K: np.ndarray, prior_Q: np.ndarray) -> Route:
        weights_K = (probability_K + 1e-30) * prior_Q[self.question_K]
        weights_K /= weights_K.sum()
        route = self.routes[int(np.bincount(self.question_K, weights_K).argmax())]
        if not route.question.labels:
            return route
        # A label that several tasks have gets the weight of them all.
        labels_C = np.bincount(self.label_K, weights_K)[np.searchsorted(self.labels, route.question.labels)]
        return route._replace(probability=float(labels_C.sum()), labels_C=labels_C)


def of_inputs(
    reader: Callable[[], Reader], router: Router, tasks: Sequence[LearnedTask], examples: Sequence[Example]
) -> list[Route]:
    """Each input's route. The `reader` is asked for only if a question leaves something to decide."""
    assert router.classifier is not None
    classes, keys = _Classes(router.classifier, tasks), [questions.key_of(one.question) for one in examples]
    standing = {one.key for one in classes.asked}
    prior, unasked = functools.cache(classes.prior), questions.key_of("")
    own = [prior(key if key in standing or key == unasked else OTHER) for key in keys]
    found = [classes.routes[int(np.argmax(prior_Q))] for prior_Q in own]
    open_ = [n for n, route in enumerate(found) if route.question.labels or np.count_nonzero(own[n]) > 1]
    if open_:
        texts = [_text(examples[n], standing) for n in open_]
        verdicts = reader().verdicts(router.classifier, texts, reader().vectors(texts))
        for n, probability_K in zip(
            open_, (row for one in verdicts for row in one.probability_BC), strict=True
        ):
            found[n] = classes.route(probability_K, own[n])
    return found


def leanings(routes: Sequence[Route], task: LearnedTask) -> np.ndarray:
    """[B, C]: what the router adds to each label's logits, for routes to one of the task's questions."""
    weight = min(LEANING * len(routes[0].question.labels) + _FEW_ROWS / task.rows, MOST_LEANING)
    return weight * np.log(np.stack([np.asarray(route.labels_C) for route in routes]) + 1e-30)


def agreement(task: int, *models: tuple[Router, Sequence[LearnedTask]]) -> list[float]:
    """For each class of a task, 100 if two models give its mean the same label, or for free text, adapter."""
    own, outcomes = models[0][0].tasks[task].value, []
    steady = np.flatnonzero(own.counts_C >= _STEADY_ROWS).tolist()
    for router, tasks in models:
        assert router.classifier is not None
        classes = _Classes(router.classifier, tasks)
        probability_BK = router.classifier(
            router.encoding.value.feature_map, own.means_CF[steady]
        ).probability_BC
        priors = (classes.prior(json.loads(own.labels[n] or "")[1]) for n in steady)
        outcomes.append(
            [_outcome(classes.route(*pair), tasks) for pair in zip(probability_BK, priors, strict=True)]
        )
    return [100.0 * (old == new) for old, new in zip(*outcomes, strict=True)]


def _outcome(route: Route, tasks: Sequence[LearnedTask]) -> str:
    return (
        tasks[route.task].name
        if route.labels_C is None
        else route.question.labels[int(route.labels_C.argmax())]
    )
