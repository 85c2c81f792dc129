import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_lstm_jax.tasks import Utterance, as_input
from cl_lstm_jax.tasks.utterance import slots_of
from cl_lstm_jax.text import splitting
from lifelong_jax.errors import UserError
from lifelong_jax.text.words import join, split

TEXT = st.text("as1 ,.'(-)?\"%:/東タ。\u00a0é\u0301ที่👍🏽", max_size=14)


@pytest.mark.parametrize(
    "expected",
    [
        "ferry to Leeds|,|please",
        "show Graz|'s timetable|.",
        "the U.S.|’s coast|...|maybe",
        "-18|, .5|; 50%|! C#|? C++|. $5 1,000.50 3:30pm 7 p.m.|?",
        "O'Hare R&B 5'10\" '90s 12/05/2027 anna47@example.org|.",
        "“|Apollo 13|”|, (|really|)",
        "see https://example.org/a?b=1,2|.",
        "北|京|是|-18|度|吗|？",
        "東|京|タ|ワ|ー|へ|iPhone15|を",
        "ที่|ก|รุ|ง|เ|ท|พ",
        "ok|👍🏽 नमस्ते दुनिया|। 안녕하세요|, 서울",
    ],
)
def test_words(expected):
    assert list(split(expected.replace("|", ""))) == expected.replace("|", " ").split()


@pytest.mark.parametrize("text", ["Is Graz's ferry late, or not?", "北京是-18度吗？", "ที่กรุงเทพ"])
def test_joined_words_read_as_they_were_typed(text):
    joined, starts = join(words := split(text), "query: ")
    assert joined == f"query: {text}"
    assert all(joined.startswith(word, start) for word, start in zip(words, starts, strict=True))


@given(TEXT)
def test_words_are_the_whole_text_and_lie_where_their_offsets_say(text):
    found = splitting.split_input(as_input(text))
    typed = [text[start:end] for start, end in found.places()]
    assert "".join(typed) == "".join(text.split())
    assert [unicodedata.normalize("NFC", word) for word in typed] == list(found.tokens)
    assert all(split(word) == (word,) for word in typed)


@given(
    st.lists(
        st.tuples(TEXT, st.sampled_from(["O", "B-a", "I-a", "E-a", "S-a", "I-b"])), min_size=1, max_size=5
    )
)
def test_tags_mark_the_same_spans_on_words_and_come_back(pairs):
    row = Utterance(*zip(*pairs, strict=True), "intent")
    in_words = splitting.split_row(row)

    def marked(one):
        return [(label, "".join("".join(one.tokens[a:b]).split())) for label, a, b in slots_of(one.tags)]

    assert marked(in_words) == marked(row)
    assert splitting.gather(in_words, row.tokens) == row.tags


def test_text_without_spaces_has_the_same_limit():
    assert len(splitting.split_input(as_input("東" * 1000)).tokens) == 1000
    with pytest.raises(UserError, match="limit of 1,000 words"):
        as_input("東" * 900_000)
