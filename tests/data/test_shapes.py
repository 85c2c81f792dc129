"""The files that people have. Each is read as `data convert` prints it, or refused by its cause."""

import gzip
import io
import json
import re
import time

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_lstm_jax import tasks as taggers
from cl_lstm_jax.tasks import spans
from cl_lstm_jax.tasks.reader import UtteranceReader
from lamal_jax import tasks as lamal
from lamal_jax.tasks.reader import ExampleReader
from lifelong_cli import data
from lifelong_jax.errors import UserError
from tests.streams import ROOT

FERRY = {"tokens": ["to", "New", "Haven", ","], "tags": ["O", "B-town", "I-town", "O"]}
YORK = {"tokens": ["York", "now"], "tags": ["B-town", "O"]}
TEXT = "to New Haven,"


@pytest.fixture
def convert(write, capsys):
    def rows(files, options=""):
        folder = write(files)
        capsys.readouterr()
        data.convert(f"{folder}{options}", "")
        found = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        return [{k: v for k, v in row.items() if v and (k, v) != ("split", "train")} for row in found]

    return rows


def lines(form, gap="", *utterances):
    """A token a line. `form` has {n}, {word} and {tag}."""
    blocks = (
        "".join(
            form.format(n=n, word=word, tag=tag) + "\n"
            for n, (word, tag) in enumerate(zip(*one.values(), strict=True), 1)
        )
        for one in utterances or (FERRY, YORK)
    )
    return f"{gap}\n".join(blocks) + gap


def parquet(rows, features=None):
    table, file = pa.Table.from_pylist(rows), io.BytesIO()
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(about) if features else table, file)
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


NUMBERED = [
    one | {"tags": [["O", "B-town", "I-town"].index(tag) for tag in one["tags"]]} for one in (FERRY, YORK)
]
SPANNED = [(TEXT, 3, 12), ("York now", 0, 4)]


@pytest.mark.parametrize(
    "files",
    [
        {"train.conll": lines("{word} {tag}")},
        {"train.dat": "-DOCSTART- -X- O O\n\n" + lines("{word} NNP B-NP {tag}")},
        {"train.tsv": lines("{n}\t{word}\t{tag}\t-\t-")},
        {"train.bio": lines("{tag}\t{word}")},
        {"train.txt": lines("P{n} {word} {tag}")},
        {"train.txt": "word tag\n" + lines("{word} {tag}")},
        {"train.txt": lines("{word}\t{tag}").replace("B-", "").replace("I-", "")},
        {"train.conll": lines("{word}\t{tag}").replace("to\tO\n", "to\tO\n \tO\n")},
        {"train.conll.gz": gzip.compress(lines("{word} {tag}").encode())},
        {"train.tsv": "word\ttag\n" + lines("{word}\t{tag}")},
        {
            "train.csv": "Sentence #,Word,POS,Tag\nS1,to,TO,O\n,New,N,B-town\n,Haven,N,I-town\n"
            ',",",X,O\nS2,York,N,B-town\n,now,R,O\n'
        },
        {
            "train.csv": "sentence_id;words;labels\n"
            + lines("0;{word};{tag}", "", FERRY)
            + lines("1;{word};{tag}", "", YORK)
        },
        {"train.csv": pd.DataFrame([FERRY, YORK]).to_csv()},
        {"train.csv": pd.read_parquet(io.BytesIO(parquet([FERRY, YORK]))).to_csv(index=False)},
        {"train.jsonl": [{"tokens": one["tokens"], "labels": one["tags"]} for one in (FERRY, YORK)]},
        {"train.jsonl": NUMBERED, "task.json": {"tag_names": ["O", "B-town", "I-town"]}},
        {
            "data/train-00000-of-00001.parquet": parquet(
                NUMBERED, {"tags": {"feature": {"names": ["O", "B-town", "I-town"]}}}
            )
        },
        {"train-1.jsonl": [FERRY], "train-02.jsonl": [YORK]},
        {"train/a.jsonl": [FERRY], "train/b.jsonl": [YORK]},
        {"a.jsonl": [FERRY], "b.jsonl": [YORK], "task.json": {"train_files": "*.jsonl"}},
        {"train.json": json.dumps([[text, {"entities": [[*span, "town"]]}] for text, *span in SPANNED])},
        {"train.jsonl": [{"id": 1, "text": text, "label": [[*span, "town"]]} for text, *span in SPANNED]},
        {
            "train.jsonl": [
                {"text": t, "entities": [{"start_offset": s, "end_offset": e, "label": "town"}]}
                for t, s, e in SPANNED
            ]
        },
        {
            "train.csv": pd.DataFrame(
                {"text": t, "entities": [(s, e, "town")]} for t, s, e in SPANNED
            ).to_csv()
        },
        {
            "train.jsonl": [
                {
                    "text": t,
                    "tokens": [{"text": "x"}],
                    "spans": [{"start": s, "end": e, "label": "town"}],
                    "answer": verdict,
                }
                for (t, s, e), verdict in zip(
                    [*SPANNED, SPANNED[0]], ["accept", "accept", "reject"], strict=True
                )
            ]
        },
        {
            "export.json": json.dumps(
                [
                    {
                        "data": {"text": t},
                        "annotations": [
                            {
                                "result": [
                                    {"value": {"start": s, "end": e, "text": t[s:e], "labels": ["town"]}}
                                ]
                            }
                        ],
                    }
                    for t, s, e in SPANNED
                ]
                + [{"data": {"text": "later"}, "annotations": []}]
            )
        },
    ],
)
def test_slots_in_any_shape_give_the_same_rows(convert, files):
    assert convert(files) == [FERRY, YORK]


@pytest.mark.parametrize(
    "files",
    [
        {
            "train.conll": "# text = x\n# intent = no\n"
            + lines("{n}\t{word}\tno\t{tag}", "", FERRY)
            + "\n# intent: no\n"
            + lines("{n}\t{word}\tno\t{tag}", "", YORK)
        },
        {"train.conll": lines("{n}\t{word}\tno\t{tag}")},
        {"train.txt": lines("{word} {tag}", "no\n")},
        {"train.iob": "BOS to New Haven , EOS\tO O B-town I-town O no\nBOS York now EOS\tO B-town O no\n"},
        {"train.csv": 'text,slots,intent\n"to New Haven ,",O B-town I-town O,no\nYork now,B-town O,no\n'},
        {"train.csv": 'text,intent\n"to [New Haven](town),",no\n[York](town:york) now,no\n'},
        {
            "nlu.yml": "nlu:\n- intent: no\n  examples: |\n    - to [New Haven](town),\n"
            '    - [York]{"entity": "town"} now\n'
        },
        {
            "en.jsonl": [
                {"utt": "", "annot_utt": text, "intent": "no", "partition": "train"}
                for text in ("to [town : New Haven],", "[town : York] now")
            ]
        },
        {
            "train.json": {
                "rasa_nlu_data": {
                    "common_examples": [
                        {
                            "text": t,
                            "intent": "no",
                            "entities": [{"start": s, "end": e, "value": "x", "entity": "town"}],
                        }
                        for t, s, e in SPANNED
                    ]
                }
            }
        },
        {
            "train.jsonl": [one | {"intent": 1} for one in (FERRY, YORK)],
            "task.json": {"label_names": ["yes", "no"]},
        },
    ],
)
def test_intents_are_found_in_the_usual_places(convert, files):
    assert convert(files) == [one | {"intent": "no"} for one in (FERRY, YORK)]


@pytest.mark.parametrize(
    ("given", "tags"),
    [
        ("U-a B-a L-a", "S-a B-a E-a"),
        ("B I O", "B-slot I-slot O"),
        ("I-a B-a O", "I-a B-a O"),
        ("B-a M-a E-a", "B-a I-a E-a"),
    ],
)
def test_tag_schemes(convert, given, tags):
    assert convert({"train.conll": "".join(f"x {tag}\n" for tag in given.split())})[0]["tags"] == tags.split()


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": "__label__times __label__price the ferry\n"},
        {"train.jsonl": [{"text": "the ferry", "intent": ["times", "price"]}]},
        {"train.csv": "text,intents\nthe ferry,\"['price', 'times']\"\n"},
        {"train.jsonl": [{"text": "the ferry", "intent": "price+times", "entities": []}]},
    ],
)
def test_several_intents_are_one(convert, files):
    assert convert(files) == [{"tokens": ["the", "ferry"], "intent": "price+times"}]


@given(st.lists(st.sampled_from(["to", "🚢", "👩‍👧", "é", "東京"]), max_size=4), st.booleans())
def test_a_spans_own_text_settles_how_its_offsets_count(before, as_a_browser):
    opening = " ".join([*before, ""])
    start, text = (
        len(opening.encode("utf-16-le")) // 2 if as_a_browser else len(opening),
        f"{opening}New Haven, please",
    )
    tokens, tags = spans.tagged(
        text, spans.placed(text, [spans.Span(start, start + 9, "town", "New Haven")], None)
    )
    assert [token for token, tag in zip(tokens, tags, strict=True) if tag != "O"] == ["New", "Haven"]


def test_without_that_text_whole_words_settle_it_and_a_row_without_spans_has_none(convert):
    rows = convert(
        {"train.jsonl": [{"text": "🚢 to York now", "spans": [[6, 10, "town"]]}, {"text": "hi", "spans": []}]}
    )
    assert [row["tags"] for row in rows] == [["O", "O", "B-town", "O"], ["O"]]


QUESTION = {"context": "to York", "question": "Go or stay?", "answers": ["go"]}
CHAT = [
    {"role": "system", "content": "Go or stay?"},
    {"role": "user", "content": "to York"},
    {"role": "assistant", "content": "go"},
]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.jsonl": [{"instruction": "Go or stay?", "input": "to York", "output": "go"}]}, QUESTION),
        (
            {"train.jsonl": [{"instruction": "Go?", "input": "", "output": "go"}]},
            {"question": "Go?", "answers": ["go"]},
        ),
        ({"train.jsonl": [{"messages": CHAT}]}, QUESTION),
        ({"train.jsonl": [{"prompt": CHAT[:2], "completion": CHAT[2:]}]}, QUESTION),
        ({"train.csv": pd.DataFrame([{"messages": CHAT}]).to_csv()}, QUESTION),
        ({"train.csv": pd.DataFrame([QUESTION]).to_csv()}, QUESTION),
        (
            {
                "train.csv": pd.read_parquet(
                    io.BytesIO(parquet([QUESTION | {"answers": {"text": ["go"], "answer_start": [0]}}]))
                ).to_csv()
            },
            QUESTION,
        ),
        ({"train.csv": "passage,question,answer\nto York,Go or stay?,go\n"}, QUESTION),
        ({"train.txt": "text\tquestion\tlabel\r\nto York\tGo or stay?\tgo\r\n"}, QUESTION),
        ({"train.csv": "text,question,label,label_text\nto York,Go or stay?,0,go\n"}, QUESTION),
        (
            {
                "train.parquet": parquet(
                    [{"text": "to York", "question": "Go or stay?", "label": 1}],
                    {"label": {"names": ["stay", "go"]}},
                )
            },
            QUESTION,
        ),
        ({"train.json": '[{"text": "a", "answer": 1.10}]'}, {"context": "a", "answers": ["1.10"]}),
        (
            {"train.xlsx": workbook(Tickets=[["Export"], [], ["Text", "Label"], ["a", 7.0]])},
            {"context": "a", "answers": ["7"]},
        ),
        ({"train.csv": "input,output\na,\"['b']\"\n"}, {"context": "a", "answers": ["['b']"]}),
        (
            {
                "train.json": {
                    "data": [
                        {
                            "paragraphs": [
                                {
                                    "context": "a",
                                    "qas": [{"question": "Who?", "answers": [], "is_impossible": True}],
                                }
                            ]
                        }
                    ]
                }
            },
            {"context": "a", "question": "Who?", "answers": ["unanswerable"]},
        ),
    ],
)
def test_free_text_shapes(convert, files, expected):
    assert convert(files) == [expected]


def test_each_of_the_assistants_turns_is_a_row(convert):
    more = [{"role": "user", "content": "sure?"}, {"role": "assistant", "content": "yes"}]
    assert (
        convert({"train.jsonl": [{"messages": CHAT + more}]})[1]["context"]
        == "user: to York\nassistant: go\nuser: sure?"
    )


def test_quotation_marks_in_a_tsv_may_be_plain_text(convert):
    rows = convert({"train.tsv": 'sentence\tlabel\n" never , he said\tbad\nfresh\tgood\nsuperb "\tgood\n'})
    assert [row["context"] for row in rows] == ['" never , he said', "fresh", 'superb "']


def squad(word):
    return {
        "data": [{"paragraphs": [{"context": word, "qas": [{"question": "q", "answers": [{"text": "x"}]}]}]}]
    }


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        (
            {
                f"ferry.{suffix}": f"{word} B-x\n"
                for suffix, word in zip(("train", "testa", "testb"), "abc", strict=True)
            },
            "a valid:b test:c",
        ),
        (
            {"data.json": {"train": [["a", "x"]], "val": [["b", "x"]], "test": [["c", "x"]]}},
            "a valid:b test:c",
        ),
        ({"all.csv": "text,label,Split\nc,x,Test\na,x,train\nb,x,dev\n"}, "a valid:b test:c"),
        (
            {
                "all.xlsx": workbook(
                    Train=[["text", "label"], ["a", "x"]], Test=[["text", "label"], ["c", "x"]]
                )
            },
            "a test:c",
        ),
        ({"squad-train-v2.0.json": squad("a"), "squad-dev-v2.0.json": squad("c")}, "a test:c"),
    ],
)
def test_splits_wherever_they_are_named(convert, files, splits):
    found = [
        ":".join(filter(None, [row.get("split"), row.get("context") or row["tokens"][0]]))
        for row in convert(files)
    ]
    assert " ".join(found) == splits


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.conll": "a B-x O\nb O B-y\n"}, "columns 2 and 3 both hold tags.*tags_column=2"),
        ({"train.conll": "a\tO\n \tB-x\n"}, "line 2: the token is blank"),
        ({"train.csv": "word,tag\na,O\nb,B-x\nc,O\n"}, "sentence_column"),
        ({"train.csv": "id,word,tag\n" + "1,a,O\n1,b,B-x\n" * 3 + "1,c,no tag\n"}, "'no tag' is not a tag"),
        ({"train.jsonl": '{"text": "a", "spans": [[0, Infinity, "x"]]}'}, "a span needs"),
        ({"train.jsonl": NUMBERED}, "line 1: the tags are numbers.*tag_names"),
        (
            {
                "train.jsonl": [
                    {"text": TEXT, "spans": [{"start": 2, "end": 11, "text": "New Haven", "label": "x"}]}
                ]
            },
            "not its own text",
        ),
        ({"train.jsonl": [{"text": TEXT, "spans": [[3, 12, "x"], [7, 12, "y"]]}]}, "overlaps"),
        ({"train.jsonl": [{"text": TEXT, "spans": [[3, 99, "x"]]}]}, "not within"),
        ({"train.jsonl": [{"text": TEXT, "spans": [[3, 11, "x"]]}]}, "offsets=inclusive"),
        ({"train.jsonl": [{"text": "🚢🚢 a b c", "spans": [[5, 6, "x"]]}]}, "offsets=utf16"),
        ({"train.jsonl": [{"text": "a", "intent": "x", "slots": {"town": "York"}}]}, "values without places"),
        ({"train.jsonl": [{"text": "a", "intent": [0, 1, 0]}]}, "one-hot"),
        ({"train.jsonl": [{"story": "Once upon", "question": "q", "answer": "a"}]}, "context_column=story"),
        ({"train.jsonl": [{"messages": "hello"}]}, "fields of chat messages"),
        ({"train.csv": "text,label,split\na,x,train\nb,x,later\n"}, "the split 'later'"),
        (
            {
                "train.xlsx": workbook(
                    May=[["text", "label"], ["a", "x"]], June=[["text", "label"], ["b", "x"]]
                )
            },
            "option sheet",
        ),
        ({"train.parquet": b"PAR1"}, "cannot be read as Parquet"),
        ({"train.jsonl.gz": b"\x1f\x8b cut"}, "Cannot read"),
        ({"train.json": '[{"text": "a", "label": %s}]' % ("1" * 5000)}, "over 1,000 digits"),
        ({"train.json": '[{"text": "a", "label": %s}]' % ("[" * 900 + "]" * 900)}, "nested"),
        ({"train.jsonl": '{"text": "a", "label": %s}' % ("[" * 200_000 + "]" * 200_000)}, "nested"),
        ({"train.yml": "[" * 5000}, "cannot be read as YAML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_two_readings_or_none_is_refused_by_its_cause(convert, files, message):
    with pytest.raises(UserError, match=message):
        convert(files)


def test_a_file_that_unpacks_to_too_much_is_refused_quickly(convert):
    start = time.process_time()
    with pytest.raises(UserError, match="over 200 times its size"):
        convert({"train.jsonl.gz": gzip.compress(b"\n" * 10_000_000) * 1000})
    assert time.process_time() - start < 30


def test_the_account_names_fields_labels_and_what_was_not_read(write, capsys, caplog):
    rows = "id,text,label,category\n1,a,x,k\n2,b,x,k\n3,c,y,k\n"
    data.show(str(write(dict.fromkeys(("train.csv", "train2.csv", "feb_train.csv"), rows))), "")
    said = capsys.readouterr().out
    assert (
        "text as context, label as answer" in said
        and "unused: id, category" in said
        and "2 labels: x 2, y 1" in said
    )
    assert "not read: feb_train.csv, train2.csv" in caplog.text and "not used: category" in caplog.text


@pytest.mark.parametrize(
    ("system", "files", "preset"),
    [
        (lamal, {"train.conll": "a O\n"}, "cl_lstm"),
        (lamal, {"train.jsonl": [FERRY]}, "cl_lstm"),
        (lamal, {"train.csv": "text,intent\na,x\n"}, "cl_lstm"),
        (lamal, {"train.jsonl": [{"text": TEXT, "label": [[3, 12, "town"]]}]}, "cl_lstm"),
        (lamal, "snips", "cl_lstm"),
        (taggers, {"train.jsonl": [{"messages": CHAT}]}, "adapters"),
        (taggers, {"train.csv": "context,question,answer\na,b,c\n"}, "adapters"),
        (taggers, "demo_reviews", "adapters"),
    ],
)
def test_a_task_for_the_other_system_names_its_preset(write, settings, system, files, preset):
    with pytest.raises(UserError, match=f"--config={preset}"):
        system.load(files if isinstance(files, str) else str(write(files)), settings())


@pytest.mark.parametrize(
    "files",
    [
        {"in.conll": "York B-town\nnow O\n"},
        {"in.txt": "York:B-town now:O <=> go\n"},
        {"in.txt": "__label__go York now\n"},
        {"in.txt.gz": gzip.compress(b"York now\n")},
        {"in.csv.gz": gzip.compress(b"text\nYork now\n")},
        {"in.parquet": parquet([YORK])},
        {"in.xlsx": workbook(New=[["text"], ["York now"]])},
        {"in.yml": "nlu:\n- intent: go\n  examples: |\n    - [York](town) now\n"},
        {"in.json": json.dumps([{"data": {"text": "York now"}, "annotations": []}])},
        {"in.json": {"test": [["York now", "go"]]}},
    ],
)
def test_predict_reads_what_train_reads(write, files):
    assert [one.tokens for one in taggers.read_inputs(write(files) / next(iter(files)))] == [("York", "now")]


def test_predict_takes_a_chats_last_turn():
    assert (
        lamal.as_input({"messages": CHAT[:2]})
        == lamal.as_input({"messages": CHAT})
        == ("to York", "Go or stay?", (), "", "")
    )


@pytest.mark.parametrize(
    ("reader", "shape"), [(one, shape) for one in (UtteranceReader, ExampleReader) for shape in one.shapes]
)
def test_each_shapes_example_is_in_the_manual_and_is_read(write, reader, shape):
    assert f"| {shape.name} | `{shape.example}` |" in (ROOT / "docs/data.md").read_text()
    rows, account = reader({}).read(write({"train.jsonl": shape.example}) / "train.jsonl")
    assert shape.name in account and re.search("York.*'go'", repr(rows[None]))
