"""What a task's answers say about how to score it, and answers that no metric would score truly."""

from collections.abc import Sequence
from statistics import fmean

from lamal_jax.tasks.example import Example
from lifelong_jax.errors import UserError
from lifelong_jax.files.labels import recur

_WORDS_IN_A_LABEL = 4  # Answers that are longer on average, and do not recur, are free text.
_TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def default_metric(rows: Sequence[Example]) -> str:
    """Word overlap for spans and free text. Otherwise exact match, which gives a wrong label nothing."""
    distinct = list(dict.fromkeys((row.context, row.question, row.answers[0]) for row in rows))
    phrases = [(context, answer) for context, _, answer in distinct if " " in answer]
    if not phrases or recur([answer for _, _, answer in distinct]):
        return "em"
    spans = fmean(answer.lower() in context.lower() for context, answer in phrases) > 0.5
    long = fmean(len(answer.split()) for _, _, answer in distinct) > _WORDS_IN_A_LABEL
    return "nf1" if spans or long else "em"


def first_default_metric(test: Sequence[Example]) -> str:
    """The metric of a task that was recorded under `Reading.FIRST_RULES`."""
    answers = {example.answers[0] for example in test}
    labels = 2 * len(answers) <= len(test) and len(answers) <= 200
    return "em" if labels or not any(" " in answer for answer in answers) else "nf1"


def state_changes(answer: str) -> dict[str, str] | None:
    """The slots that `slot: value, slot: value; requests` sets: none for `none`, and None for other text."""
    if answer.count(";") != 1:
        return {} if answer.strip().lower() == "none" else None
    pairs = [piece.split(":") for piece in answer.partition(";")[0].split(",") if piece.strip()]
    changes = {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}
    return None if pairs and not changes else changes


def check(name: str, metric: str, rows: Sequence[Example]) -> None:
    """Refuses the rows of task `name` if wrong answers would be scored as right."""
    vectors = [row for row in rows if len(row.answers) > 1 and _are_different_numbers(row.answers)]
    if 2 * len(vectors) > len(rows):
        raise UserError(
            f"{name} has lists of numbers as answers, such as [{', '.join(vectors[0].answers[:8])}], which "
            "look like one-hot or multi-label vectors. A list means that any one of its items is right. "
            "Give each row its label's name instead, or several names as one text."
        )
    if metric != "dsem" or not rows:
        return
    changes = [state_changes(row.answers[0]) for row in rows]
    if None in changes:
        raise UserError(
            f"{name} is scored by dsem, but its answer {rows[changes.index(None)].answers[0][:60]!r} is no "
            "dialogue state. Write `slot: value, slot: value; requests` with its one semicolon, or `none`, "
            "or set the option metric=em."
        )
    if not any(changes):
        raise UserError(f"{name} is scored by dsem, but no answer sets a slot. Set the option metric=em.")


def _are_different_numbers(answers: Sequence[str]) -> bool:
    try:
        values = {
            _TRUTH_VALUES[text] if text in _TRUTH_VALUES else float(text) for text in map(str.lower, answers)
        }
    except ValueError:
        return False
    return len(values) > 1
