"""What a language model got wrong in a task's rows, label by label and row by row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from lamal_jax.tasks import Example, metrics
from lifelong_jax.estimates import Evaluation
from lifelong_jax.judgement import Judged


def judged(
    metric: str,
    rows: Sequence[Example],
    answers: Sequence[Mapping[str, Any]],
    known: Collection[str],
    more: Evaluation,
) -> Judged:
    """From what `predict` gives for each row. The model has `known` labels, and `more` are further scores."""
    texts = [found["answer"] for found in answers]

    def errors() -> Iterator[dict[str, Any]]:
        """Each is a row that `learn` reads, with the right answers."""
        scored = zip(rows, answers, metrics.score(metric, texts, rows), strict=True)
        for number, (row, found, score) in enumerate(scored, 1):
            if score < 100:
                head = {
                    "row": number,
                    "context": row.context,
                    "question": row.question,
                    "answers": row.answers,
                }
                yield head | {
                    "predicted": {"answer": found["answer"]},
                    "confidence": found.get("confidence"),
                    "score": score,
                }

    # Only labels are tallied, since a free answer is a user's text.
    pairs = [
        (text if text in row.answers else row.answers[0], text if text in known else None)
        for row, text in zip(rows, texts, strict=True)
        if row.answers[0] in known
    ]
    return Judged({"score": metrics.estimate(metric, texts, rows)} | more, {"labels": pairs}, errors)
