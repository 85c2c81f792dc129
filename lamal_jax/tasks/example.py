"""The row of every LAMAL task, and making one from a user's named fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from lifelong_jax.errors import UserError
from lifelong_jax.files.tables import pick
from lifelong_jax.files.text import Record, as_text, column_key

FIELD_OPTIONS = (
    "question",
    "context_column",
    "question_column",
    "answer_column",
    "group_column",
    "answer_separator",
    "unanswerable",
)
_MOST_NESTING = 3  # As in SQuAD's list of objects with a text.


class Example(NamedTuple):
    context: str
    question: str
    answers: tuple[str, ...]  # The first is the training target. Empty for an input to `predict`.
    group: str = ""  # Rows that share one stay together and in order, as a dialogue's turns do.
    query: str = ""  # For lfEM: JSON with the table's `header`, and WikiSQL's `sel`, `agg` and `conds`.


def identity(example: Example) -> str | tuple[str, str]:
    """Equal for rows that must not be on both sides of a held-out split."""
    return example.group or (" ".join(example.context.lower().split()), example.question.lower())


def _is_span(item: Any) -> bool:
    """[start, end, label], or such an object."""
    if isinstance(item, dict):
        return bool({"label", "labels", "entity"} & item.keys())
    return (
        isinstance(item, list | tuple)
        and len(item) == 3
        and isinstance(item[0], str | int)
        and str(item[0]).isdecimal()
    )


@dataclass(frozen=True)
class Fields:
    """The names that each part of an example may have in a record, best first."""

    context: tuple[str, ...] = (
        "context",
        "text",
        "sentence",
        "input",
        "prompt",
        "passage",
        "paragraph",
        "document",
        "article",
        "review",
        "utterance",
    )
    question: tuple[str, ...] = ("question", "instruction")
    answer: tuple[str, ...] = (
        "answer",
        "answers",
        "label_text",
        "label",
        "output",
        "target",
        "completion",
        "response",
    )
    group: tuple[str, ...] = ()
    named: tuple[str, ...] = ()  # Those that the user chose, which every record must have.
    default_question: str = ""
    answer_separator: str = ""
    unanswerable: str = "unanswerable"  # The answer to a question that SQuAD 2.0 marks as impossible.

    @classmethod
    def from_options(cls, options: Mapping[str, str]) -> Fields:
        named: dict[str, Any] = {
            part: (column_key(options[f"{part}_column"]),)
            for part in ("context", "question", "answer", "group")
            if options.get(f"{part}_column")
        }
        usual: dict[str, Any] = (
            {"unanswerable": options["unanswerable"]} if options.get("unanswerable") else {}
        )
        if named.get("context") == ("none",):
            usual, named = (
                usual | {"context": ()},
                {part: names for part, names in named.items() if part != "context"},
            )
        return cls(
            **named | usual,
            named=tuple(names[0] for names in named.values()),
            default_question=options.get("question", ""),
            answer_separator=options.get("answer_separator", ""),
        )

    def _prompt(self, record: Record) -> tuple[str, str]:
        for name in self.named:
            if name not in record:
                raise UserError(f"no field {name!r} among {', '.join(record)}")
        context, question = (
            as_text(pick(record, self.context), "the context"),
            as_text(pick(record, self.question), "the question"),
        )
        if question and not context and self.context and not any(name in record for name in self.context):
            for name, value in record.items():
                if (
                    name not in self.question + self.answer
                    and isinstance(value, str)
                    and " " in value.strip()
                ):
                    raise UserError(
                        f"the text in {name!r} would not be read. If it is the context, set the option "
                        f"context_column={name}, and if there is none, context_column=none"
                    )
        return context, question

    def input(self, record: Record) -> Example:
        if not any(name in record for name in self.context + self.question):
            raise UserError(f"no context or question among the fields ({', '.join(record)})")
        context, question = self._prompt(record)
        return Example(context, question or self.default_question, ())

    def example(self, record: Record) -> Example:
        context, question = self._prompt(record)
        if not context and not question:
            raise UserError(f"no context or question; the fields are {', '.join(record)}")
        given = pick(record, self.answer)
        answers = self._answers(given)
        # The hub's SQuAD 2.0 marks them only by an empty list of texts.
        if not answers and (str(record.get("is_impossible")).lower() == "true" or isinstance(given, dict)):
            answers = (self.unanswerable,)
        if not answers:
            raise UserError(f"no answer; the fields are {', '.join(record)}")
        group = as_text(pick(record, self.group), "the group") if self.group else ""
        return Example(context, question or self.default_question, answers, group)

    def _answers(self, value: Any, depth: int = 0) -> tuple[str, ...]:
        """From one value, a list, or SQuAD's `[{"text": ...}]` and `{"text": [...]}`."""
        if not isinstance(value, str):
            if depth > _MOST_NESTING:
                raise UserError(f"the answer is nested over {_MOST_NESTING} deep")
            if isinstance(value, dict) and "text" in value:
                return self._answers(value["text"], depth + 1)
            if isinstance(value, list | tuple) and any(map(_is_span, value)):
                raise UserError("the answer is a list of character spans")
            if isinstance(value, list | tuple):
                return tuple(answer for item in value for answer in self._answers(item, depth + 1))
        text = as_text(value, "the answer")
        if self.answer_separator:
            return tuple(filter(None, map(str.strip, text.split(self.answer_separator))))
        return (text,) if text else ()
