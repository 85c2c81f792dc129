"""From inputs to answers. The question decides whether an answer is free text or one of some labels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lamal_jax.model import Description, LanguageModel
from lamal_jax.tasks import Example
from lamal_jax.text import questions
from lamal_jax.text.formats import Encoded
from lamal_jax.text.questions import Question
from lifelong_jax.state import State


class Answer(NamedTuple):
    text: str
    confidence: float | None = None  # The probability of a label.


def encoded(
    model: LanguageModel, state: State, examples: Sequence[Example], task: str | None
) -> list[Encoded]:
    """The inputs as tokens, with room for an answer. `task` is the one being scored, if any."""
    found, cut = model.form.encode(
        examples, min(state[Description].longest_answer, model.form.max_length // 2)
    )
    model.form.report_cuts(cut, f"{len(examples)} " + (f"scored rows of {task}" if task else "inputs"))
    return found


def among(
    model: LanguageModel,
    state: State,
    prompts: Sequence[Encoded],
    labels: Sequence[str],
    task: str | None,
    leanings_BC: np.ndarray | None = None,
) -> list[Answer]:
    """One of the `labels` for each prompt, or if there are none, free text."""
    title = task and f"scoring {task}"
    if labels:
        return [Answer(*one) for one in model.choose(state, prompts, labels, leanings_BC, title)]
    return [Answer(model.vocabulary.decode(tokens)) for tokens in model.answer(state, prompts, title)]


def answers(
    model: LanguageModel,
    state: State,
    examples: Sequence[Example],
    asked: Sequence[Question],
    task: str | None,
) -> list[Answer]:
    """The answers of one set of weights, whose tasks have `asked` these questions."""
    examples = [questions.completed(example, asked) for example in examples]
    prompts = encoded(model, state, examples, task)
    found: dict[int, Answer] = {}
    meant = {
        text: [asked[n] for n in questions.meant(text, asked)] for text in {one.question for one in examples}
    }

    def answer(kinds: dict[int, list[Question]]) -> None:
        groups = defaultdict(list)
        for index, own in kinds.items():
            groups[tuple(one.labels for one in own) if all(one.labels for one in own) else ()].append(index)
        for sets, members in groups.items():
            labels = sorted({label for one in sets for label in one})
            found.update(
                zip(members, among(model, state, [prompts[n] for n in members], labels, task), strict=True)
            )

    answer({n: meant[example.question] for n, example in enumerate(examples)})
    # Where the question left both kinds open, a free answer that is a label gets its probability now.
    spelt = {
        n: [one for one in meant[example.question] if found[n].text in one.labels]
        for n, example in enumerate(examples)
        if found[n].confidence is None
    }
    answer({n: own for n, own in spelt.items() if own})
    return [found[n] for n in range(len(examples))]
