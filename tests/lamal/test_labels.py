"""Telling labels from free text, and choosing among them."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lamal_jax import tasks
from lamal_jax.config import defaults
from lamal_jax.decoding.decoder import Request
from lamal_jax.decoding.labels import ROOT, LabelTree
from lamal_jax.model import LearnedTask
from lamal_jax.replay.samples import share_sizes
from lamal_jax.tasks import Example
from lamal_jax.text import questions
from lamal_jax.text.questions import OTHER, Question
from lifelong_jax.config import read_preset
from lifelong_jax.learner import Stage
from lifelong_jax.task import Task


def asked(rows, earlier=()):
    return questions.of_task(Task("", "", [Example(c, q, (a,)) for c, q, a in rows], metric="em"), earlier)


def test_recurring_answers_are_labels_unless_they_are_spans():
    found = {name: questions.of_task(tasks.load(name, defaults()), ()) for name in tasks.DEMO}
    assert [len(one.labels) for one in found["demo_reviews"]] == [2]
    assert not any(one.labels for one in found["demo_places"])


def test_names_and_varied_questions_are_not_kept():
    rows = [(f"ticket {n}", f"Did Ms Number{n} write?", f"Name{n // 2 if n < 20 else n}") for n in range(40)]
    assert asked(rows) == (Question(OTHER, "", ()),)
    assert asked(rows[:1]) == (Question(questions.key_of(rows[0][1]), "", ()),)


def test_each_question_of_a_task_has_its_own_labels():
    rows = [(f"text {n}", "Mood?", ["good", "bad"][n % 2]) for n in range(10)]
    rows += [(f"text {n}", "Who?", f"person {n}") for n in range(10)]
    assert {one.text: one.labels for one in asked(rows)} == {"Mood?": ("bad", "good"), "Who?": ()}


def test_a_few_rows_of_a_known_question_are_labels_even_if_none_recurs():
    earlier = asked([(f"text {n}", "Team?", "xyz"[n % 3] * 3) for n in range(12)])
    assert asked([("one", "team", "new")], earlier)[0].labels == ("new",)
    unasked = asked([(f"text {n}", "", "xyz"[n % 3] * 3) for n in range(12)])
    assert asked([("one", "", "Ann Smith"), ("two", "", "Bo Li")], unasked)[0].labels == ()


@given(st.lists(st.lists(st.integers(1, 3), max_size=4).map(tuple), min_size=1, max_size=12, unique=True))
def test_each_labels_tokens_lead_to_that_label(labels):
    tree = LabelTree.of([[*label, 0] for label in labels])
    child = {(parent, token): child for parent, token, child in zip(*tree.edges, strict=True) if parent >= 0}
    for number, label in enumerate(labels):
        path = itertools.accumulate(
            [*label, 0], lambda node, token: child.get((node, token), node), initial=ROOT
        )
        assert list(path)[: tree.depth + 1][-1] == ~number


@pytest.mark.parametrize("leanings", [None, np.array([-30.0, 0.5, 0.0])])
def test_a_labels_probability_is_the_product_of_its_forks(prepared, leanings):
    learner, state, _ = prepared([Example("a", "b", ("c",))])
    model, prompt = learner.model(state), [11, 12, 13]

    def logits(tokens):
        hidden, _ = model.backbone.hidden_states(
            state.params, np.array([tokens]), np.arange(len(tokens))[None]
        )
        return state.params["tokens"] @ hidden[0, -1]

    lean = np.zeros(3) if leanings is None else leanings
    first = jax.nn.softmax(logits(prompt)[np.array([5, 6])] + np.array([lean[0], lean[1:].max()]))
    second = jax.nn.softmax(logits([*prompt, 6])[np.array([7, 0])] + lean[1:])
    expected = (0, first[0]) if first[0] > first[1] else (1 + second.argmax(), first[1] * second.max())
    tree = LabelTree.of([[5, 9, 0], [6, 7, 0], [6, 0]])
    (found,) = model.decoder.choose(state.params, [Request(prompt, tree.depth, 0, leanings)], tree)
    assert (found.label, found.probability) == pytest.approx(np.array(expected), abs=1e-5)


def test_a_small_lesson_gets_the_replay_that_earlier_tasks_need():
    config, small = read_preset("lamal"), Stage(3, [Task("", "", range(30))], seed=0)
    many = LearnedTask("", 9, 2, 5000, (Question("", "", tuple("abcdefghijk")),))
    earlier = [many, LearnedTask("", 9, 2, 100, many.questions), LearnedTask("", 9, 2, 5000)]
    assert share_sizes(config, config.gamma, small, earlier) == [
        11 * config.least_replay,
        100,
        10 * config.least_replay,
    ]


def test_a_task_gets_updates_for_each_label_that_is_new(prepared):
    rows = [Example(f"text {n}", "Which?", (f"kind{n % 8}",)) for n in range(32)]
    learner, state, stage = prepared(rows, closed_labels=True, updates_per_label=3, batch_size=4)
    assert len(learner.lesson(state, stage).batches(0)) == 24
    again = Stage(1, stage.tasks, seed=0)
    assert len(learner.lesson(learner.prepare(state, again), again).batches(0)) == 8
