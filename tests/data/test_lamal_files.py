"""A user's own files for LAMAL."""

import csv
import io
import json
import os

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from lamal_jax.tasks import Example, as_input, load
from lamal_jax.tasks.metrics import score
from lifelong_jax.errors import UserError

ROWS = [Example("Café, ouvert", "", ("NA",)), Example("東京", "", ("1",))]


@pytest.fixture
def read(write, settings):
    return lambda files, options="": load(f"{write(files)}{options}", settings(), ("test",))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test.csv", 'text,label\n"Café, ouvert",NA\n東京,1\n'),
        ("test.csv", '\ufeffText, LABEL\r\n\r\n"Cafe\u0301, ouvert", NA\r\n,\r\n東京,1'),
        ("Test.CSV", "Export of reviews;;\n\ntext;label;\nCafé, ouvert;NA;\n東京;1;\n"),
        ("test.tsv", "id\tlabel\tsentence\n7\tNA\tCafé, ouvert\n8\t1\t東京\n"),
        (
            "test.jsonl",
            '\ufeff{"Context": "Café, ouvert", "answer": ["NA"]}\r\n\r\n{"text": "東京", "label": 1}',
        ),
        ("test.json", '[{"context": "Café, ouvert", "answer": "NA"},\n {"context": "東京", "answer": 1}]'),
        (
            "test.json",
            [{"context": "Café, ouvert", "answers": {"text": ["NA"]}}, {"context": "東京", "answer": 1}],
        ),
    ],
)
def test_formats_give_the_same_rows(read, name, content):
    assert read({name: content}).test == ROWS


@hypothesis_settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(*[st.text('aé,;"\t\n|', min_size=1).map(str.strip).filter(bool)] * 2),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(read, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("text", "label"), *rows])
    assert [
        (row.context, *row.answers) for row in read({"test.csv": text.getvalue()}, "?quoting=csv").test
    ] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test.jsonl", '{"text": "a", "label": "b"}\n\n{"text": ', "test.jsonl, line 3: invalid JSON"),
        ("test.jsonl", [{"text": "a", "label": None}], "line 1: no answer"),
        ("test.jsonl", [{"body": "a", "label": "b"}], "line 1: no context"),
        ("test.jsonl", [{"text": ["a"], "label": "b"}], "line 1: the context must be text"),
        ("test.jsonl", [{"text": "\ud83d", "label": "b"}], "line 1: .* surrogate"),
        ("test.jsonl", "\n", "has no rows"),
        pytest.param("test.jsonl", "x" * 1_000_001, "line 1: .* limit of 1,000,000", id="long"),
        ("test.csv", 'text,label\n"two\nlines",a\nb,\n', "line 4: no answer"),
        ("test.csv", "text,label\nyes, really,a\n", "line 2: 3 fields where the header has 2"),
        ("test.csv", 'text,label\n"open,a\nb,c\n', "line 2: a quoted field is not closed"),
        ("test.csv", "text,label\na,b\ntext,label\n", "line 3: the header is repeated"),
        ("test.csv", "text,Text,label\na,b,c\n", "two columns are called 'text'"),
        ("test.csv", "a,b\n", "no header line"),
        ("test.csv", "text,label\ncafé,a\n".encode("cp1252"), "not UTF-8"),
        ("test.xlsx", "PK", "cannot be read as a workbook"),
        ("test.json", {"data": [{"title": "t"}]}, "not in SQuAD's format"),
    ],
)
def test_a_broken_file_is_reported_with_its_place(read, name, content, message):
    with pytest.raises(UserError, match=message):
        read({name: content})


def test_options_come_from_task_json_and_the_source(write, settings, monkeypatch):
    options = {"context_column": "Body", "answer_column": "tags", "answer_separator": "/", "metric": "em"}
    folder = write({"test.tsv": 'body\ttags\n"Fine" film\ta / b\n', "task.json": options})
    monkeypatch.chdir(folder.parent)
    task = load("mine/?question=Good%2C or bad?&metric=nF1&quoting=none", settings(), ("test",))
    assert (task.name, task.metric) == ("mine", "nf1")
    assert task.test == [Example('"Fine" film', "Good, or bad?", ("a", "b"))]
    assert as_input({"text": '"Fine" film', "question": "Good, or bad?"})[:2] == task.test[0][:2]
    monkeypatch.chdir(os.sep)
    assert "," not in task.source
    assert load(task.source, settings(), ("test",)) == task
    with pytest.raises(UserError, match="Did you mean 'question'"):
        load(f"{folder}?qestion=x", settings())


@pytest.mark.parametrize(
    ("answers", "metric"),
    [
        (["very good", "good"] * 2, "em"),
        (["-1", "1"], "em"),
        (["urgent", "not urgent", "grade A+", "grade A-"], "em"),
        (["I would like to close my account", "I would like to open an account"] * 2, "em"),
        (["in York", "at noon", "two"], "nf1"),
        (["They will meet at twelve.", "It takes place in the north."], "nf1"),
    ],
)
def test_the_default_metric_suits_the_answers(read, answers, metric):
    rows = [{"text": f"{n} meet in York at noon", "answer": answer} for n, answer in enumerate(answers)]
    assert read({"test.jsonl": rows}).metric == metric


def test_labels_are_told_by_all_rows_and_not_the_few_held_out(write, settings):
    labels = ["very positive", "very negative", "not urgent", "urgent", "grade A+", "grade A-"]
    rows = [{"text": f"row {n} is {labels[n % 6]}", "label": labels[n % 6]} for n in range(30)]
    assert load(str(write({"train.jsonl": rows})), settings(max_train_examples=2)).metric == "em"


@pytest.mark.parametrize(
    ("answers", "options", "message"),
    [
        ([[1, 0, 0], [0, 1, 1]], "", "one-hot or multi-label"),
        ([[True, False], [False, True]], "", "one-hot or multi-label"),
        ([[0.9, 0.1], [0.3, 0.7]], "", "one-hot or multi-label"),
        (["1/0", "0/1"], "?answer_separator=/", "one-hot or multi-label"),
        (["town: Ghent;", "day: Monday"], "?metric=dsem", "'day: Monday' is no dialogue state"),
        (["none", "; phone"], "?metric=dsem", "no answer sets a slot"),
    ],
)
def test_answers_under_which_anything_would_score_are_refused(read, answers, options, message):
    with pytest.raises(UserError, match=message):
        read({"test.jsonl": [{"text": "x", "label": answer} for answer in answers]}, options)


def test_several_spellings_of_a_number_are_alternatives(read):
    rows = [{"text": "x", "answer": answer} for answer in ([4, "four"], ["1", "1", "1.0"])]
    assert read({"test.jsonl": rows}).test[0].answers == ("4", "four")


def squad(*paragraphs):
    def qas(number, answers):
        return [{"id": number, "question": "q?", "answers": [{"text": answer} for answer in answers]}]

    listed = [{"context": context, "qas": qas(number, answers)} for context, number, *answers in paragraphs]
    return {"version": "1.1", "data": [{"paragraphs": listed}]}


def test_squad_json(read):
    task = read({"test-v1.1.json": json.dumps(squad(("In York.", "a", "York", "In York")), indent=2)})
    assert task.test == [Example("In York.", "q?", ("York", "In York"))]


def test_lamol_folders_pair_with_their_answer_files(read):
    sql = {"sql": {"sel": 1, "agg": 0, "conds": []}, "table": {"header": ["a", "Goals"]}}
    files = {
        "woz.en_to_squad-test-v2.0.json": squad(
            ("bye", 10, "none"), ("hi", 11, "none"), ("thai", 9, "food : thai ;")
        ),
        "woz.en_answers.json": json.dumps(
            [["en_0_0", "food: thai;"], ["en_0_1", "None"], ["en_1_0", "None"]]
        ),
        "wikisql_to_squad-test-v2.0.json": squad(("table", 0, "select goals from table")),
        "wikisql_answers.json": json.dumps([sql]),
    }
    with pytest.raises(UserError, match="several tasks"):
        read(files)
    woz, wikisql = read(files, "?prefix=woz.en"), read(files, "?prefix=wikisql")
    assert (woz.name, woz.metric, wikisql.metric) == ("woz.en", "dsem", "lfem")
    assert [(row.context, row.group) for row in woz.test] == [
        ("thai", "en_0"),
        ("bye", "en_0"),
        ("hi", "en_1"),
    ]
    assert score("lfem", ["select goal from table"], wikisql.test) == [100]


def test_rows_without_a_context_are_pointed_out(read, caplog):
    read({"test.csv": "question,answer\nb,c\n"})
    assert "1 of 1 rows have a question but no context" in caplog.text


def test_no_break_spaces_are_spaces():
    assert as_input("5\u202f000\xa0€").context == "5 000 €"
