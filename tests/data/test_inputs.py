"""The inputs of `predict`: input N must be row N, in either system."""

import csv
import io
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cl_lstm_jax import tasks as cl_lstm
from lamal_jax import tasks as lamal
from lifelong_jax.errors import UserError


@pytest.fixture(params=[lamal, cl_lstm], ids=["lamal", "cl_lstm"])
def texts(request, write):
    def read(name, content):
        path = Path(write({name.partition("?")[0]: content}), name)
        return (" ".join(row[0].split()) for row in request.param.read_inputs(path))

    return read


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("in.txt", "\n{a}\n\nb", ["", "{a}", "", "b"]),
        ("in.txt", "first\rticket\nsecond\r\r\nthird\r\n", ["first ticket", "second", "third"]),
        ("in.txt", "a\rb\r\rc\r", ["a", "b", "", "c"]),
        ("in.txt", "\ufeffa\x0bb\x1cc\u2028d\x85e\n", ["a b c d e"]),
        ("in", '{"text": "a"}\n\n', ["a", ""]),
        ("in.json", '[\n {"text": "a b"},\n "c"\n]', ["a b", "c"]),
        ("in.csv", 'text\na\n""\nb\n', ["a", "", "b"]),
        ("in.csv", "Export\ntext\n\na\r\n\r\nb\rc\n\n\n", ["", "a", "", "b c"]),
        ("in.csv", "id,text\r1,a\r,\r\r4,b\r,\r", ["a", "", "", "b", ""]),
        ("in.tsv?quoting=none", 'text\n"a\nb\n', ['"a', "b"]),
    ],
)
def test_one_input_for_each_row(texts, name, content, expected):
    assert list(texts(name, content)) == expected


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a ,"\n\r', max_size=3), max_size=6))
def test_rows_that_the_csv_module_writes_keep_their_places(texts, rows):
    table = io.StringIO()
    csv.writer(table, quoting=csv.QUOTE_ALL).writerows([["text"], *([row] for row in rows)])
    assert list(texts("in.csv", table.getvalue())) == [" ".join(row.split()) for row in rows]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.txt", b"a\nb\ncaf\xe9\nc\n", "line 3: it is not UTF-8"),
        ("in.jsonl", '{"text": "a"}\n{"text": "b"}\n{"text": \n', "line 3: invalid JSON"),
        ("in.csv", "id,text\n1,a\n2,b\n3,c,d\n", "line 4: 3 fields"),
        ("in.json", '["a", "b", null]', "item 3: a row must be"),
        pytest.param("in.txt", "a\nb\n" + "é" * 3_000_000, "line 3: it is over the limit", id="long"),
    ],
)
def test_the_inputs_before_a_broken_one_come_first(texts, name, content, message):
    found = texts(name, content)
    assert [next(found), next(found)] == ["a", "b"]
    with pytest.raises(UserError, match=message):
        next(found)


def test_options_name_the_text_and_the_question(write):
    file = write({"in.csv": "id,body,question\n1,Anna flies,Where?\n2,,\n"}) / "in.csv"
    with pytest.raises(UserError, match=r"line 2: the text in 'body' .*context_column=body"):
        list(lamal.read_inputs(file))
    named = lamal.read_inputs(Path(f"{file}?context_column=body&question=q"))
    assert [row[:2] for row in named] == [("Anna flies", "Where?"), ("", "q")]
    assert [row.text for row in cl_lstm.read_inputs(Path(f"{file}?tokens_column=body"))] == [
        "Anna flies",
        "",
    ]


def test_a_pipe_is_not_waited_on_while_an_input_is_unanswered():
    reading, writing = os.pipe()
    chunks, events = [b"a\nb\nc", b"c\n"], []

    def before_waiting():
        events.append("wait")
        os.write(writing, chunks.pop(0)) if chunks else os.close(writing)

    for row in lamal.read_inputs(Path(f"/dev/fd/{reading}"), before_waiting):
        events.append(row.context)
    os.close(reading)
    assert events == ["wait", "a", "b", "wait", "cc", "wait"]
