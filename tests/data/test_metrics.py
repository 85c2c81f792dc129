"""The metrics, against seqeval, a SQuAD scorer, and cases worked out on paper."""

import json
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score
from seqeval.metrics.sequence_labeling import get_entities

from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.tasks import metrics as slu
from cl_lstm_jax.tasks.utterance import slots_of
from lamal_jax import tasks
from lamal_jax.tasks import Example
from lamal_jax.tasks.metrics import score
from lamal_jax.tasks.sql import encode_query

TAGS = st.sampled_from(["O", "O", "B-a", "I-a", "B-b-c", "I-b-c", "E-a", "S-a"])


def slu_scores(*arguments):
    return {metric: found.score for metric, found in slu.estimate(*arguments).items()}


@given(st.lists(TAGS, max_size=12))
def test_spans_agree_with_seqeval(tags):
    assert slots_of(tags) == [(label, start, end + 1) for label, start, end in get_entities(tags)]


@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1, max_size=8), min_size=1, max_size=6))
def test_slot_f1_agrees_with_seqeval(rows):
    gold, predicted = ([[pair[side] for pair in row] for row in rows] for side in (0, 1))
    utterances = [Utterance(("w",) * len(tags), tuple(tags), None) for tags in gold]
    expected = 100 * f1_score(gold, predicted, zero_division=0)
    assert slu_scores(utterances, predicted, [None] * len(rows)) == {"slot_f1": pytest.approx(expected)}


def test_semantic_accuracy_needs_the_intent_and_every_tag():
    gold = [Utterance(("to", "york"), ("O", "B-to"), "go")] * 4
    tags = [["O", "B-to"], ["O", "B-to"], ["O", "I-to"], ["O", "O"]]
    scores = slu_scores(gold, tags, ["go", "stay", "go", "go"])
    assert scores == pytest.approx({"slot_f1": 600 / 7, "intent_accuracy": 75, "semantic_accuracy": 25})
    assert slu_scores([Utterance(("hi",), None, "greet")], [[]], ["greet"]) == {"intent_accuracy": 100}


def test_nf1_agrees_with_the_squad_scorer():
    """The file has random phrases, with the scores that `compute_f1` of transformers 4.57.1 gave them."""
    lines = Path(__file__).with_name("squad_f1.jsonl").read_text(encoding="utf-8").splitlines()
    predictions, answers, expected = zip(*map(json.loads, lines), strict=True)
    examples = [Example("", "", tuple(texts)) for texts in answers]
    assert score("nf1", predictions, examples) == pytest.approx(expected)


def test_nf1_agrees_with_the_squad_scorer_on_real_answers(real_data, settings):
    """Each question's first answer against its others. The mean is that scorer's."""
    rows = [row for row in tasks.load("squad", settings(), ("test",)).test if len(row.answers) > 1]
    others = [row._replace(answers=row.answers[1:]) for row in rows]
    assert fmean(score("nf1", [row.answers[0] for row in rows], others)) == pytest.approx(92.505565)


def test_nf1_of_an_answer_with_no_words():
    assert score("nf1", ["a", "", "the"], [Example("", "", ("a",))] * 3) == [100, 0, 0]


def test_em_compares_raw_strings_with_every_answer():
    assert score("em", ["b", "B", "b."], [Example("", "", ("a", "b"))] * 3) == [100, 0, 0]


def test_dsem_carries_errors_through_a_dialogue_and_ignores_requests():
    turns = [
        ("one", "food : thai ;", "food : greek ;", 0),
        ("one", "none", "none", 0),
        ("one", "food : indian ; phone", "food : indian ; address", 100),
        ("one", "area : east , price range : cheap ;", "price range: cheap, area: east;", 100),
        ("one", "area : west ;", "area : west", 0),
        ("two", "; phone", "none", 100),
    ]
    examples = [Example("", "", (gold,), group) for group, gold, _, _ in turns]
    assert score("dsem", [turn[2] for turn in turns], examples) == [turn[3] for turn in turns]


@pytest.mark.parametrize("gold", ["none", "; phone", "town: Ghent", "food : thai ;"])
@pytest.mark.parametrize("nonsense", ["Mos Mos await", "", "Mos Mos; await"])
def test_dsem_gives_nonsense_nothing(gold, nonsense):
    assert score("dsem", [nonsense, gold], [Example("", "", (gold,))] * 2) == [0, 100]


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ("select count player from table where home and away = england and wales and no . > 5", 100),
        ("SELECT COUNT Player FROM table WHERE Home and Away = England and Wales AND No. > 5", 100),
        ("select count players from table where home and away = england and wales and no > 5", 100),
        ("select player from table where home and away = england and wales and no . > 5", 0),
        ("select count player from table where no . > 5 and home and away = england and wales", 0),
        ("select count player from table where home and away = england and no . > 5", 0),
        ("select count player from table where home and away = england and wales and no . < 5", 0),
        ("select count player from table where", 0),
        ("", 0),
    ],
)
def test_lfem(prediction, expected):
    sql = {"sel": 0, "agg": 3, "conds": [[2, 0, "England and Wales"], [1, 1, 5]]}
    example = Example("", "", ("",), query=encode_query(["Player", "No.", "Home and away"], sql))
    assert score("lfem", [prediction], [example]) == [expected]


@given(st.lists(st.sampled_from(["where", "and", "=", "a", "b", "count", "from table"]), max_size=10))
def test_lfem_takes_any_text_and_accepts_only_the_query(rest):
    example = Example("", "", ("",), query=encode_query(["a", "b"], {"sel": 0, "agg": 0, "conds": []}))
    assert score("lfem", [" ".join(["select a from table", *rest])], [example]) == [0 if rest else 100]


@pytest.mark.parametrize("name", [name for name in tasks.BUILT_IN if name not in ("yahoo", *tasks.DEMO)])
def test_every_gold_answer_scores_100(real_data, settings, name):
    task = tasks.load(name, settings(), ("test",))
    assert set(score(task.metric, [row.answers[0] for row in task.test], task.test)) == {100}
