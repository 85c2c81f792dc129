"""What a tagger got wrong in a task's rows, label by label and row by row."""

from collections.abc import Iterator, Sequence
from typing import Any

from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.tasks.utterance import slots_of
from lifelong_jax.estimates import Evaluation
from lifelong_jax.judgement import Judged


def judged(
    scores: Evaluation,
    gold: Sequence[Utterance],
    given: Sequence[Utterance],
    confidences: Sequence[float | None],
) -> Judged:
    """`given` has the model's labels for the tokens of each row of `gold`."""
    pairs = list(zip(gold, given, strict=True))

    def errors() -> Iterator[dict[str, Any]]:
        """Each is a row that `learn` reads, with the right labels."""
        for number, ((row, answer), confidence) in enumerate(zip(pairs, confidences, strict=True), 1):
            if row.intent not in (None, answer.intent) or any(
                one != other for one, other in _slots(row, answer)
            ):
                fields = {"tokens": row.tokens, "tags": row.tags} if row.tags else {}
                predicted = {"intent": answer.intent} | ({"tags": answer.tags} if row.tags else {})
                head = {"row": number, "text": " ".join(row.tokens), "intent": row.intent}
                yield head | fields | {"predicted": predicted, "confidence": confidence}

    intents = ((row.intent, answer.intent) for row, answer in pairs if row.intent)
    return Judged(
        scores, {"intents": intents, "slots": (one for pair in pairs for one in _slots(*pair))}, errors
    )


def _slots(row: Utterance, answer: Utterance) -> list[tuple[str | None, str | None]]:
    """The expected and the given label of each span that is in either."""
    if row.tags is None:
        return []
    wanted, given = (
        {(start, end): label for label, start, end in slots_of(one.tags or ())} for one in (row, answer)
    )
    return [(wanted.get(span), given.get(span)) for span in wanted | given]
