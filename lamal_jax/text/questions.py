"""What a task asks, and whether its answers are a closed set of labels. It is kept in order to answer by."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import NamedTuple

from lamal_jax.tasks import Example
from lifelong_jax.state import record
from lifelong_jax.task import Task

OTHER = "other"  # The key of a task's questions that vary from row to row.
MOST_LABELS = 1000
_LEAST_ROWS = (
    5  # A question that is asked of so many contexts is the task's, and no part of a user's message.
)
_WORDS_IN_A_LABEL = 5


@record("lamal.question")
class Question(NamedTuple):
    """One of a task's standing questions, or all of its others."""

    key: str  # As `key_of` gives it, or OTHER.
    text: str  # Empty if too few rows had it.
    labels: Sequence[str]  # Empty if the answers are free text.


def key_of(question: str) -> str:
    """A hash that case, spacing and a closing mark do not change."""
    return hashlib.sha256("".join(question.casefold().split()).rstrip("?.:!？。").encode()).hexdigest()[:16]


def of_task(task: Task[Example], earlier: Sequence[Question]) -> tuple[Question, ...]:
    """The task's questions. Where rows are few, `earlier` tasks' help to tell labels from free text."""
    keys = {question: key_of(question) for question in {row.question for row in task.train}}
    groups: dict[str, list[Example]] = defaultdict(list)
    for row in task.train:
        groups[keys[row.question] if row.context else OTHER].append(row)
    sizes = {key: len({row.context for row in rows}) for key, rows in groups.items()}
    standing = {key for key, size in sizes.items() if size >= _LEAST_ROWS or len(groups) == 1} - {OTHER}
    if sum(len(groups[key]) for key in standing) < 0.9 * len(task.train):
        standing = set()  # Free questions also recur by chance.
    if others := [row for key in sorted(groups.keys() - standing) for row in groups.pop(key)]:
        groups[OTHER] = others
    found = []
    for key, rows in sorted(groups.items()):
        is_named = key != OTHER and bool(rows[0].question)
        known = {label for question in earlier if question.key == key for label in question.labels}
        distinct = list({(row.context, row.question): row for row in rows}.values())
        closed = task.metric in ("em", "") and _are_labels(distinct, known, is_named)
        text = rows[0].question if is_named and sizes[key] >= _LEAST_ROWS else ""
        found.append(Question(key, text, tuple(sorted({row.answers[0] for row in rows})) if closed else ()))
    return tuple(found)


def unlabelled(task: Task[Example]) -> tuple[Question, ...]:
    """The task's questions, with every answer taken as free text."""
    return tuple(question._replace(labels=()) for question in of_task(task, ()))


def _are_labels(rows: Sequence[Example], known: Collection[str], is_named: bool) -> bool:
    """Whether new rows will hardly ever need an answer that these lack.

    The share of answers that occur once estimates that chance (Good 1953).

    Args:
        rows: Distinct rows of one question.
        known: The labels that earlier tasks gave the question.
        is_named: Whether it is a standing question, and not empty.
    """
    counts = Counter(row.answers[0] for row in rows)
    if len(counts) > MOST_LABELS:
        return False
    if known and 2 * sum(counts[label] for label in known) >= len(rows):
        return True
    if fmean(row.answers[0].lower() in row.context.lower() for row in rows) > 0.8:
        return False  # They are spans, and a new context will bring new ones.
    if known and is_named:
        return fmean(len(answer.split()) for answer in counts) <= _WORDS_IN_A_LABEL
    return (
        len(counts) > 1
        and 2 * len(counts) <= len(rows)
        and [*counts.values()].count(1) <= max(1, len(rows) / 20)
    )


def meant(question: str, asked: Sequence[Question]) -> list[int]:
    """The places in `asked` that have this question, or else all of them."""
    key = key_of(question)
    return [n for n, one in enumerate(asked) if one.key == key] or list(range(len(asked)))


def completed(example: Example, asked: Sequence[Question]) -> Example:
    """An input without a question gets the one that all of `asked` have."""
    if example.question or len({one.key for one in asked}) != 1:
        return example
    return example._replace(question=max(one.text for one in asked))
