"""Examples as tokens, and the QA and LM formats that they are trained in (the paper's Figure 2).

    QA:        context question ANS answer EOS     loss on the answer and EOS
    LM:   GEN  context question ANS answer EOS     loss on every token

Under `one_pass` the QA format opens with GEN too, and one sequence serves for both. A model that writes no
samples may have a `Frame` of ordinary tokens in place of ANS.
"""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lamal_jax.tasks import Example
from lamal_jax.text.vocabulary import Vocabulary
from lifelong_jax.errors import UserError
from lifelong_jax.state import record

ANS_WEIGHT = 5.0  # In the LM loss, as in the authors' code.
NO_OPENING = -1
_ROWS_AT_ONCE = 16384

logger = logging.getLogger(__name__)


class Encoded(NamedTuple):
    prompt: list[int]  # Context and question, without ANS.
    answer: list[int]  # Without EOS.


@record("lamal.frame")
class Frame(NamedTuple):
    """The tokens around every prompt."""

    lead: Sequence[int]
    cue: Sequence[int]  # The answer follows these,
    space: str = " "  # and begins with this.


@dataclass(frozen=True)
class Corpus:
    """N examples end to end, each as prompt, ANS, answer, EOS."""

    tokens: np.ndarray
    lengths_N: np.ndarray
    prompts_N: np.ndarray  # Each prompt's length, ANS included.
    openings_N: np.ndarray  # GEN or the task's token.

    def __len__(self) -> int:
        return len(self.lengths_N)

    @property
    def starts_N(self) -> np.ndarray:
        return np.cumsum(self.lengths_N) - self.lengths_N

    @classmethod
    def join(cls, parts: Sequence[Corpus]) -> Corpus:
        return cls(
            *(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True))
        )


@dataclass(frozen=True)
class Format:
    """How one run writes examples as tokens."""

    vocabulary: Vocabulary
    max_length: int
    question_first: bool
    one_pass: bool
    frame: Frame

    @property
    def text_length(self) -> int:
        """The most tokens that a context, a question and an answer may take together."""
        return self.max_length - 1 - len(self.frame.lead) - len(self.frame.cue)

    def encode(
        self, examples: Sequence[Example], answer_room: int | None = None
    ) -> tuple[list[Encoded], int]:
        """The examples, and how many had the end of their context cut to fit.

        With `answer_room`, that many positions are left free and the examples' answers are not read.
        """
        contexts = self.vocabulary.encode([example.context for example in examples])
        questions = self.vocabulary.encode([example.question for example in examples])
        answers = self.vocabulary.encode(
            ["" if answer_room is not None else one.answers[0] for one in examples], self.frame.space
        )
        encoded, cut = [], 0
        for example, context, question, answer in zip(examples, contexts, questions, answers, strict=True):
            room = self.text_length - len(question) - len(answer) - (answer_room or 0)
            if room < 0 and answer_room is None:
                raise UserError(
                    f"A question and its answer take {self.max_length - room} tokens, and the limit is "
                    f"{self.max_length}: {example.question[:60]!r}."
                )
            cut += len(context) > room
            context, question = context[: max(room, 0)], question[max(-room, 0) :]
            encoded.append(Encoded(question + context if self.question_first else context + question, answer))
        return encoded, cut

    def corpus(self, encoded: Sequence[Encoded], opening: int) -> Corpus:
        """These examples end to end. In the LM format, each comes after the token `opening`."""
        (lead, cue, _), eos = self.frame, [self.vocabulary.eos]
        parts = (part for prompt, answer in encoded for part in (lead, prompt, cue, answer, eos))
        prompts_N = np.array([len(prompt) for prompt, _ in encoded], np.int64) + len(lead) + len(cue)
        return Corpus(
            tokens=np.fromiter(itertools.chain.from_iterable(parts), np.int32),
            lengths_N=prompts_N + np.array([len(answer) + 1 for _, answer in encoded], np.int64),
            prompts_N=prompts_N,
            openings_N=np.full(len(encoded), opening),
        )

    def training_corpus(self, name: str, examples: Sequence[Example], opening: int) -> Corpus:
        parts, cut = [], 0
        for start in range(0, len(examples), _ROWS_AT_ONCE):
            encoded, cut_here = self.encode(examples[start : start + _ROWS_AT_ONCE])
            parts.append(self.corpus(encoded, opening))
            cut += cut_here
        self.report_cuts(cut, f"{len(examples)} training rows of {name}")
        return Corpus.join(parts)

    def report_cuts(self, cut: int, among: str) -> None:
        if cut:
            logger.warning("Cut the context of %d of %s, to fit in %d tokens.", cut, among, self.max_length)

    def asking(self, prompt: Sequence[int]) -> list[int]:
        """What the model reads before it answers. It does not name the task."""
        opening = [self.vocabulary.gen] if self.one_pass else []
        return [*opening, *self.frame.lead, *prompt, *self.frame.cue]


class Sequences(NamedTuple):
    """What is trained on: Q sequences, each an example in one format."""

    example_Q: np.ndarray
    opening_Q: np.ndarray  # The token before the example, or NO_OPENING.
    qa_Q: np.ndarray  # Whether it counts in the QA loss,
    lm_Q: np.ndarray  # and in the LM loss.


def sequences(corpus: Corpus, form: Format, lm: bool, rng: np.random.Generator) -> Sequences:
    """One epoch's sequences, as arrays of [example, its one or two sequences]."""
    count, gen = len(corpus), form.vocabulary.gen
    if form.one_pass:
        # Answers are asked for after GEN, and samples after the task's token: each opens half the time.
        opening_N = np.where(rng.random(count) < 0.5 * lm, corpus.openings_N, gen)
        formats = [(opening_N, True, lm)]
    else:
        formats = [(np.full(count, NO_OPENING), True, False), (corpus.openings_N, False, True)][: 1 + lm]
    columns = [np.broadcast_arrays(np.arange(count), *fields) for fields in formats]
    return Sequences(*(np.stack(field, axis=1) for field in zip(*columns, strict=True)))
