import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifelong_jax.text.values import value_of

WHOLE = [
    *("-18", "−18", "+44", ".5", "-.5", "50%", "5‰", "C#", "C++", ".NET", "#general", "@anna", "$5", "5€"),
    *("A-", "AB+", "*69", "f(x)", "(555) 123-4567", "7 p.m.", "U.S.", "5'10\"", "'90s", "/home/anna/"),
    *("O'Hare", "R&B", "amazon.de", 'the "Ritz"', "(a) or (b)", "東京"),
]


@pytest.mark.parametrize("value", WHOLE)
@pytest.mark.parametrize("sentence", ["{}", "{},", "{}?!", "({})", "“{}”.", "¿{}?", "{});", "[{}", "{}。"])
def test_a_value_keeps_its_own_marks_and_loses_the_sentences(value, sentence):
    assert value_of(sentence.format(value)) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Leeds.", "Leeds"),
        ("-18.", "-18"),
        ("amazon.de.", "amazon.de"),
        ("...Leeds...", "Leeds"),
        ('"Leeds', "Leeds"),
        ("Leeds'", "Leeds"),
        ("„Graz“", "Graz"),
        ('"Apollo 13"', "Apollo 13"),
        ("Paris !", "Paris"),
        ("?", "?"),
    ],
)
def test_values(text, value):
    assert value_of(text) == value


@given(st.text("a1-.,()\"'%# ", min_size=1, max_size=8).filter(str.strip))
def test_a_value_is_part_of_its_text_with_every_letter_and_digit(text):
    value = value_of(text)
    assert value and value in text
    assert [*filter(str.isalnum, value)] == [*filter(str.isalnum, text)]
