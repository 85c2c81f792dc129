"""Held-out splits and caps."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lamal_jax.tasks import Example, load
from lifelong_jax.errors import UserError
from lifelong_jax.files.splits import sample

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
    task = load(source, settings())
    assert [len(rows) for rows in (task.train, task.valid, task.test)] == [128, 16, 16]
    texts = [{row.context.lower() for row in rows} for rows in (task.train, task.valid, task.test)]
    assert sum(map(len, texts)) == len(set.union(*texts)) == 80
    assert "no test split: holding out 16 of its 160" in caplog.text
    assert load(source, settings(), ("test",)).test == task.test != load(source, settings(seed=1)).test


def test_groups_are_held_out_whole(write, settings):
    task = load(f"{write({'all.jsonl': ROWS}) / 'all.jsonl'}?group_column=chat&hold_out=0.25", settings())
    assert task.name == "all"
    assert [len({row.group for row in rows}) for rows in (task.train, task.valid, task.test)] == [10, 5, 5]


def test_a_cap_on_one_split_leaves_the_others(write, settings):
    source = str(write({"train.jsonl": ROWS}))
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
        load(str(write({"train.jsonl": ROWS[:2] * 5})), settings())
