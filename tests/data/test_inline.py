"""`word:TAG` lines, where a missing colon beside a spare one must not pass for two pairs."""

import pytest

from cl_lstm_jax.tasks.formats import read_inline
from lifelong_jax.errors import UserError


def test_a_word_without_a_tag_is_refused_beside_one_with_two_colons(tmp_path):
    file = tmp_path / "train.txt"
    file.write_text("at:O 9:30:B-time <=> book\n")
    assert list(read_inline(file)) == [(("at", "9:30"), ("O", "B-time"), "book")]
    file.write_text("vitamin O:3:B-dose <=> ask\n")
    with pytest.raises(UserError, match="'vitamin' is not of the form word:TAG"):
        list(read_inline(file))
