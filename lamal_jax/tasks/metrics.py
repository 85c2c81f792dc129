"""The paper's four metrics, each giving one score from 0 to 100 for every example."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Sequence

from lamal_jax.tasks import METRICS, Example
from lamal_jax.tasks.answers import state_changes
from lamal_jax.tasks.sql import decode_query, parse_query
from lamal_jax.tasks.words import words
from lifelong_jax.errors import unknown
from lifelong_jax.estimates import Estimate

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def score(metric: str, predictions: Sequence[str], examples: Sequence[Example]) -> list[float]:
    """Each prediction's score against its example. For `dsem`, a dialogue's turns must come in order."""
    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    pairs = list(zip(predictions, examples, strict=True))
    if metric == "dsem":
        return [100.0 * right for right in _same_states(pairs)]
    judge = {"em": _exact, "nf1": _overlap, "lfem": _same_query}[metric]
    return [100.0 * judge(prediction, example) for prediction, example in pairs]


def estimate(metric: str, predictions: Sequence[str], examples: Sequence[Example]) -> Estimate:
    """The mean of `score`, with its uncertainty."""
    return Estimate.of(score(metric, predictions, examples), groups=[example.group for example in examples])


def _exact(prediction: str, example: Example) -> float:
    return prediction in example.answers


def _bag(text: str) -> Counter[str]:
    return Counter(_ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def _overlap(prediction: str, example: Example) -> float:
    """SQuAD's F1, except that an answer with no word left in it, such as "a", still matches itself."""
    if prediction in example.answers:
        return 1.0
    predicted = _bag(prediction)
    return max(
        2 * (predicted & gold).total() / max(predicted.total() + gold.total(), 1)
        for gold in map(_bag, example.answers)
    )


def _same_query(prediction: str, example: Example) -> float:
    if not example.query:  # With no table to parse against, the words must be the same.
        return words(prediction) in map(words, example.answers)
    columns, gold = decode_query(example.query)
    return parse_query(prediction, columns) == gold


def _same_states(pairs: Sequence[tuple[str, Example]]) -> list[bool]:
    """Joint goal accuracy: a wrong slot stays wrong until a later turn of the dialogue overwrites it.

    An answer that is no state changes nothing, so it is wrong wherever it would pass for an empty one.
    """
    states: dict[str | int, tuple[dict[str, str], dict[str, str]]] = defaultdict(lambda: ({}, {}))
    right = []
    for position, (prediction, example) in enumerate(pairs):
        predicted, gold = states[example.group or position]
        changes, gold_changes = state_changes(prediction), state_changes(example.answers[0])
        predicted.update(changes or {})
        gold.update(gold_changes or {})
        if gold_changes is None:
            right.append(prediction in example.answers)
        else:
            right.append(predicted == gold and (changes is not None or bool(gold)))
    return right
