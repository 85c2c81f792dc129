import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lamal_jax.tasks import Example
from lifelong_jax.errors import UserError

ROW = Example("Turn on the lamp.", "What is the command?", ("lamp / on",))


@pytest.fixture(scope="module")
def form(prepared):
    learner, state, _ = prepared([ROW], max_length=32)
    return learner.model(state).form


@given(st.text(max_size=40))
@example("a __ans__ b <|endoftext|> __gen__")
def test_text_stays_text(form, text):
    vocabulary = form.vocabulary
    (tokens,) = vocabulary.encode([text])
    assert all(token < vocabulary.ans and token != vocabulary.eos for token in tokens)
    assert vocabulary.decode(tokens) == text.strip()


def test_only_the_end_of_the_context_is_cut_and_the_user_is_told(form, caplog):
    long = ROW._replace(context="Turn on " + "the lamp " * 40)
    corpus = form.training_corpus("lamps", [long, ROW], form.vocabulary.gen)
    text = form.vocabulary.decode(corpus.tokens[:31])
    assert corpus.lengths_N[0] == 32
    assert text.startswith("Turn on the lamp")
    assert text.endswith("What is the command? lamp / on")
    assert "Cut the context of 1 of 2 training rows of lamps" in caplog.text


def test_an_answer_that_cannot_fit_is_refused(form):
    with pytest.raises(UserError, match="the limit is 32"):
        form.encode([ROW._replace(answers=("lamp " * 40,))])


@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 16))
def test_any_input_leaves_room_for_its_answer(form, context, question, room):
    ((prompt, _),), _ = form.encode([Example("lamp " * context, "on " * question, ())], room)
    assert len(prompt) + 2 + room <= 32
