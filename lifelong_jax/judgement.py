"""Where a model goes wrong: precision and recall of each label, confusions, and the wrong rows themselves."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lifelong_jax.estimates import Estimate, Evaluation

# For each kind of label ("intents", "slots" or "labels"), how often one was expected and another given, as
# (expected, given, count). None stands for a slot that was not there, or was missed.
type Tally = Mapping[str, Sequence[Sequence[Any]]]

CONFUSIONS = 10


class Judged(dict[str, Estimate]):
    """An `Evaluation` that also says what went wrong."""

    def __init__(
        self,
        scores: Evaluation,
        pairs: Mapping[str, Iterable[tuple[str | None, str | None]]],
        errors: Callable[[], Iterator[dict[str, Any]]],
    ) -> None:
        """`pairs` has (expected, given) for each label of a kind, and `errors` makes the wrong rows."""
        super().__init__(scores)
        counts = {kind: Counter(found) for kind, found in pairs.items()}
        self.tally = {
            kind: [[*pair, n] for pair, n in found.items()] for kind, found in counts.items() if found
        }
        self.errors = errors


def tallies(evaluations: Mapping[str, Evaluation]) -> dict[str, Tally]:
    """By task. They hold labels and counts, and no text of a row."""
    return {
        task: found.tally for task, found in evaluations.items() if isinstance(found, Judged) and found.tally
    }


class LabelScore(NamedTuple):
    precision: float | None  # From 0 to 100, or None if the label was never given,
    recall: float | None  # or never expected.
    support: int


def _pooled(found: Iterable[Tally], kind: str) -> Counter[tuple[str | None, str | None]]:
    counts: Counter[tuple[str | None, str | None]] = Counter()
    for tally in found:
        counts.update({(expected, given): n for expected, given, n in tally.get(kind, ())})
    return counts


def kinds(found: Iterable[Tally]) -> list[str]:
    return sorted({kind for tally in found for kind in tally})


def label_scores(found: Iterable[Tally], kind: str) -> dict[str, LabelScore]:
    """Over these tasks together, the lowest recall first."""
    counts, expected, given = _pooled(found, kind), Counter[Any](), Counter[Any]()
    for (one, other), n in counts.items():
        expected[one] += n
        given[other] += n
    scores = {
        label: LabelScore(
            100 * counts[label, label] / given[label] if given[label] else None,
            100 * counts[label, label] / expected[label] if expected[label] else None,
            expected[label],
        )
        for label in sorted((expected.keys() | given.keys()) - {None})
    }
    return dict(sorted(scores.items(), key=lambda item: 101 if item[1].recall is None else item[1].recall))


def confusions(found: Sequence[Tally]) -> list[dict[str, Any]]:
    """The commonest mistakes of each kind of label."""
    return [
        {"kind": kind, "expected": expected, "predicted": given, "count": count}
        for kind in kinds(found)
        for (expected, given), count in Counter(
            {pair: n for pair, n in _pooled(found, kind).items() if pair[0] != pair[1]}
        ).most_common(CONFUSIONS)
    ]


def worsened(before: Mapping[str, Tally], after: Mapping[str, Tally]) -> list[tuple[str, float, float, int]]:
    """(label, recall before, recall after, support), the largest fall first, on tasks that both scored."""
    tasks, fallen = before.keys() & after.keys(), []
    for kind in ("intents", "labels"):
        old, new = (label_scores([one[task] for task in tasks], kind) for one in (before, after))
        for label in old.keys() & new.keys():
            was, (_, now, support) = old[label].recall, new[label]
            if was is not None and now is not None and now < was:
                fallen.append((label, was, now, support))
    return sorted(fallen, key=lambda one: (one[2] - one[1], one[0]))
