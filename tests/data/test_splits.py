"""Held-out splits and caps."""

import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_lstm_jax import tasks as cl_lstm
from lamal_jax.tasks import Example, load
from lifelong_jax.errors import UserError
from lifelong_jax.files.splits import sample
from lifelong_jax.task import SPLITS, Reading

ROWS = [{"text": f"row {i}", "label": i % 2, "chat": i // 4} for i in range(80)]


@given(st.lists(st.integers(0, 8), min_size=1, max_size=40), st.integers(1, 45), st.text(max_size=2))
def test_a_sample_keeps_whole_groups_in_order(groups, size, seed):
    rows = [Example(str(i), "", (), str(group)) for i, group in enumerate(groups)]
    taken, rest = sample(rows, size, seed)
    chosen = {row.group for row in taken}
    assert taken == [row for row in rows if row.group in chosen] != []
    assert rest == [row for row in rows if row.group not in chosen]
    assert len(taken) <= size or len(chosen) == 1


def test_missing_splits_are_held_out_by_seed_and_announced(write, settings, caplog):
    twice = ROWS + [row | {"text": row["text"].upper()} for row in ROWS]
    source = str(write({"train.jsonl": twice}))
    task = load(source, settings(score_split="valid"))
    assert [len(rows) for rows in (task.train, task.valid, task.test)] == [128, 16, 16]
    texts = [{row.context.lower() for row in rows} for rows in (task.train, task.valid, task.test)]
    assert sum(map(len, texts)) == len(set.union(*texts)) == 80
    assert "no test split: holding out 16 of its 160" in caplog.text
    assert load(source, settings(), ("test",)).test == task.test != load(source, settings(seed=1)).test


def test_groups_are_held_out_whole(write, settings):
    source = f"{write({'all.jsonl': ROWS}) / 'all.jsonl'}?group_column=chat&hold_out=0.25"
    task = load(source, settings(score_split="valid"))
    assert task.name == "all"
    assert [len({row.group for row in rows}) for rows in (task.train, task.valid, task.test)] == [10, 5, 5]


def test_a_cap_on_one_split_leaves_the_others(write, settings):
    source, settings = str(write({"train.jsonl": ROWS})), functools.partial(settings, score_split="valid")
    whole, less_train = load(source, settings()), load(source, settings(max_train_examples=5))
    less_test = load(source, settings(max_test_examples=3))
    assert (len(less_train.train), less_train.valid, less_train.test) == (5, whole.valid, whole.test)
    assert (less_test.train, len(less_test.valid), len(less_test.test)) == (whole.train, 3, 3)


def test_test_rows_outlive_the_training_file(write, settings):
    folder = write({"train.jsonl": ROWS[:60], "test.jsonl": ROWS[60:]})
    before = load(str(folder), settings(max_test_examples=7))
    (folder / "train.jsonl").unlink()
    after = load(before.source, settings(max_test_examples=7), ("test",))
    assert (after.test, after.metric, after.train) == (before.test, before.metric, ())
    (folder / "test.jsonl").rename(folder / "dev.jsonl")
    with pytest.raises(UserError, match="no test file"):
        load(before.source, settings(), ("test",))


def test_too_few_rows_to_hold_out(write, settings):
    with pytest.raises(UserError, match="too few different training rows"):
        load(str(write({"train.jsonl": ROWS[:1] * 5})), settings())


def sizes(task):
    return [len(task.rows(split)) for split in SPLITS]


def test_only_what_will_be_read_is_held_out(write, settings):
    source = str(write({"train.jsonl": ROWS}))
    task, first = load(source, settings()), load(source, settings(), SPLITS, Reading.FIRST_RULES)
    assert (sizes(task), sizes(first), task.test) == ([72, 0, 8], [64, 8, 8], first.test)
    assert sizes(cl_lstm.load(source, settings())) == [64, 8, 8]  # A tagger chooses its best epoch.
    write({"test.jsonl": ROWS[:5]})
    assert sizes(load(source, settings())) == [80, 0, 5]
    assert sizes(load(f"{source}?hold_out=0.05", settings())) == [76, 4, 5]


@pytest.mark.parametrize("read", [load, cl_lstm.load])
@pytest.mark.parametrize(
    ("files", "place", "rows"),
    [
        ({"all.jsonl": ROWS}, "all.jsonl", 80),
        ({"train.jsonl": ROWS}, "", 80),
        ({"train.jsonl": ROWS, "dev.jsonl": ROWS[:7]}, "", 7),
        ({"train.jsonl": ROWS, "dev.jsonl": ROWS[:7], "test.jsonl": ROWS[:9]}, "", 9),
    ],
)
def test_scoring_takes_every_row_of_a_file(write, settings, read, files, place, rows):
    task = read(str(write(files) / place), settings(max_test_examples=3), ("test",), Reading.SCORING)
    assert sizes(task) == [0, 0, rows]


@pytest.mark.parametrize("read", [load, cl_lstm.load])
@pytest.mark.parametrize("hidden", [-1, "?", "unknown"])
def test_a_test_file_with_hidden_labels_is_not_scored(write, settings, caplog, read, hidden):
    folder = write(
        {"train.jsonl": ROWS, "test.jsonl": [{"text": f"new {i}", "label": hidden} for i in range(3)]}
    )
    task = read(str(folder), settings())
    assert f"Every test label of mine is '{hidden}'" in caplog.text
    assert read(str(folder), settings(), ("test",)).test == task.test
    (folder / "test.jsonl").unlink()
    assert task == read(str(folder), settings())


def test_minus_one_is_a_label_if_training_has_it(write, settings, caplog):
    signed = [row | {"label": 2 * row["label"] - 1} for row in ROWS]
    assert (
        len(load(str(write({"train.jsonl": signed[10:], "test.jsonl": signed[:10:2]})), settings()).test) == 5
    )
    assert not caplog.text


def test_labels_that_training_lacks_are_counted(write, settings, caplog):
    load(
        str(write({"train.jsonl": ROWS[3:], "test.jsonl": [*ROWS[:3], {"text": "x", "label": -1}]})),
        settings(),
    )
    assert "1 of the 4 test rows of mine have a label that no training row has" in caplog.text


def test_lamal_scores_the_validation_file_where_test_labels_are_hidden(write, settings):
    hidden = [row | {"label": -1} for row in ROWS[70:]]
    source = str(write({"train.jsonl": ROWS[:64], "dev.jsonl": ROWS[64:70], "test.jsonl": hidden}))
    task = load(source, settings())
    assert (sizes(task), task.test[0].context) == ([64, 0, 6], "row 64")
    assert load(source, settings(), ("test",)).test == task.test
