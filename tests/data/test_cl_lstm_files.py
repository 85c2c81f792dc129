"""A user's own files for CL-LSTM."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_lstm_jax.tasks import Utterance, as_input, load, read_inputs
from lifelong_jax.errors import UserError

ROWS = [
    Utterance(("Zürich", "7:30"), ("B-to", "B-time"), "go"),
    Utterance(("#", "NA"), ("O", "B-name"), "1"),
]


@pytest.fixture
def read(write, settings):
    return lambda files: load(str(write(files)), settings(), ("test",)).test


@pytest.mark.parametrize(
    "files",
    [
        {"test.jsonl": [ROWS[0]._asdict(), {"Text": "# NA", "Tags": "O B-name", "Intent": 1}]},
        {"test": "\ufeffZu\u0308rich:B-to  7:30:B-time <=> go\r\n\r\n#:O NA:B-name <=> 1"},
        {
            "test.conll": "-DOCSTART- O\n\n# intent = go\nZürich NN B-to\n7:30 CD B-time\n\n\n"
            "# id: 2\n# intent: 1\n# O\nNA B-name"
        },
        {"test.txt": "# intent = go\nZürich\tB-to\n7:30\tB-time\n\n# intent = 1\n#\tO\nNA\tB-name\n"},
        {
            "test/seq.in": "Zürich 7:30\n# NA\n\n",
            "test/seq.out": "B-to B-time\nO B-name\n",
            "test/label": "go\n1",
        },
        {"test.csv": "text;tags;intent\nZürich 7:30;B-to B-time;go\n# NA;O B-name;1\n"},
    ],
)
def test_formats_give_the_same_rows(read, files):
    assert read(files) == ROWS


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"test": "hi:O <=> <NULL>\n"}, (("hi",), ("O",), None)),
        ({"test": "hi:O\n"}, (("hi",), ("O",), None)),
        ({"test.csv": "text,label\nhi,None\n"}, (("hi",), None, "None")),
        ({"test/seq.in": "hi\n", "test/label": "a\n"}, (("hi",), None, "a")),
    ],
)
def test_slots_only_and_intents_only(read, files, expected):
    assert read(files) == [expected]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test.jsonl": [{"tokens": ["a", "b"], "tags": ["O"]}]}, "test.jsonl, line 1: 2 tokens but 1 tags"),
        ({"test.jsonl": [{"tokens": ["a"], "tags": ["city"]}]}, "line 1: 'city' is not a tag"),
        ({"test.jsonl": [{"tokens": ["a"]}]}, "line 1: neither tags nor an intent"),
        ({"test.jsonl": [{"text": "a " * 1001, "intent": "x"}]}, "line 1: .* the limit is 1,000"),
        ({"test": "a:O <=> x\n\nb c:O <=> x\n"}, "line 3: 'b' is not of the form word:TAG"),
        ({"test": "a:O <=> x\n <=> x\n"}, "line 2: no tokens"),
        ({"test": "".join(f"a:B-{i}\n" for i in range(5001))}, "limit of 5,000 different tags"),
        ({"test": "".join(f"a:O <=> {i}\n" for i in range(5001))}, "limit of 5,000 different intents"),
        ({"test.conll": "a O\nb\n"}, "line 2: expected a token and its tag"),
        ({"test.conll": "a O\n" * 1001}, "line 1001: .* limit of 1,000"),
        ({"test/seq.in": "a\nb\n", "test/label": "x\n"}, "seq.in, line 2: label has fewer"),
        ({"test": "a:O\n", "test.jsonl": "\n"}, "the same split"),
    ],
)
def test_a_broken_file_is_reported_with_its_place(read, files, message):
    with pytest.raises(UserError, match=message):
        read(files)


def test_some_intents_as_a_task(settings):
    task = load("demo_bank?intent=send_money+block_card", settings())
    assert task.name == "demo_bank-send_money-block_card"
    assert task.test == [
        row for row in load("demo_bank", settings()).test if row.intent in ("send_money", "block_card")
    ]
    assert load(task.source, settings()) == task
    with pytest.raises(UserError, match="Did you mean 'send_money'"):
        load("demo_bank?intent=sendmoney", settings())


@given(st.text(st.sampled_from("ab?é東 \t\u00a0\u2003\x1c")))
def test_offsets_point_at_the_tokens(text):
    given_input = as_input(text)
    assert (
        [text[start:end] for start, end in given_input.places()] == list(given_input.tokens) == text.split()
    )


def test_inputs_keep_the_text_as_typed(write):
    lines = (
        '{"text": "To  New York!", "tokens": ["To", "New York", "!"]}\n\n'
        '{"tokens": ["a", 7]}\n{"text": " Zu\\u0308g"}\n'
    )
    assert list(read_inputs(write({"in.jsonl": lines}) / "in.jsonl")) == [
        ("To  New York!", ("To", "New York", "!"), ((0, 2), (4, 12), (12, 13)), True),
        ("", (), (), False),
        ("a 7", ("a", "7"), (), True),
        (" Zu\u0308g", ("Züg",), ((1, 5),), False),
    ]


def test_rows_that_lack_what_the_others_have_are_counted(read, caplog):
    assert len(read({"test": "a:O <=> x\nb:O\n"})) == 2
    assert "1 of 2 rows have no intent" in caplog.text
