"""A user's records as LAMAL's rows: chats and instructions, and lists that were written into cells."""

import functools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lamal_jax.tasks.example import Example, Fields
from lifelong_jax.files import cells, label_studio
from lifelong_jax.files.containers import TABLES
from lifelong_jax.files.labels import recur
from lifelong_jax.files.reading import LEFT_OUT, FileReader, Shape, counted, without
from lifelong_jax.files.tables import Wanted, pick
from lifelong_jax.files.text import Record, as_text

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "developer": "system",
}

_log = logging.getLogger(__name__)


def _turns(messages: Sequence[Record], rest: Record) -> Iterator[Record]:
    """A row for each of the assistant's turns, and one without an answer if the user spoke last."""
    system, said = [as_text(rest.get("system"), "the system prompt")], list[tuple[str, str]]()
    rest = without(rest, "system")

    def prompt() -> Record:
        context = said[0][1] if len(said) == 1 else "\n".join(f"{role}: {text}" for role, text in said)
        return {**rest, "context": context, "question": "\n".join(filter(None, system))}

    answered = False
    for message in cells.unpacked(messages):
        role, content = pick(message, ("role", "from")).lower(), pick(message, ("content", "value"))
        parts = [part["text"] for part in content] if isinstance(content, list) else [content]
        role, text = _ROLES.get(role, role), "\n".join(as_text(part, "a message") for part in parts)
        if role == "system":
            system.append(text)
            continue
        if role == "assistant" and said:
            answered = True
            yield {**prompt(), "answer": text}
        said.append((role, text))
    if not answered:
        yield prompt()
    elif said[-1][0] != "assistant":
        yield {**prompt(), LEFT_OUT: "a chat's unanswered last turn"}


def _chat(field: str, record: Record) -> Iterator[Record]:
    return _turns(record[field], without(record, field))


def _prompted(record: Record) -> Iterator[Record]:
    if isinstance(record["prompt"], list):
        return _turns([*record["prompt"], *record["completion"]], without(record, "prompt", "completion"))
    return iter([record])


def _instructed(field: str, record: Record) -> Iterator[Record]:
    """Whatever tells the model what to do is part of the question."""
    parts = ("system", "instruction", "question")
    question = "\n".join(filter(None, (as_text(record.get(name), f"the {name}") for name in parts)))
    yield without(record, *parts) | {
        "question" if field == "system" and "instruction" not in record else "instruction": question
    }


SHAPES = (
    Shape(
        "chat messages",
        {"messages"},
        functools.partial(_chat, "messages"),
        '{"messages": [{"role": "user", "content": "to York"}, {"role": "assistant", "content": "go"}]}',
    ),
    Shape(
        "ShareGPT",
        {"conversations"},
        functools.partial(_chat, "conversations"),
        '{"conversations": [{"from": "human", "value": "to York"}, {"from": "gpt", "value": "go"}]}',
    ),
    Shape(
        "Alpaca",
        {"instruction"},
        functools.partial(_instructed, "instruction"),
        '{"instruction": "Go or stay?", "input": "to York", "output": "go"}',
    ),
    Shape(
        "a system prompt",
        {"system"},
        functools.partial(_instructed, "system"),
        '{"system": "Go or stay?", "prompt": "to York", "response": "go"}',
    ),
    Shape(
        "prompt and completion",
        {"prompt", "completion"},
        _prompted,
        '{"prompt": "to York", "completion": "go"}',
    ),
    label_studio.SHAPE,
)


class ExampleReader(FileReader[Example]):
    shapes, column_option = SHAPES, "context_column, question_column or answer_column"
    elsewhere = "For slots and intents, use --config=cl_lstm."

    def __init__(self, options: Mapping[str, str]) -> None:
        super().__init__(options)
        self._fields, self._names = Fields.from_options(options), cells.listed(options.get("label_names", ""))
        self._answer_field = functools.cache(self._find_roles)

    @property
    def wanted(self) -> Wanted:
        chats = ("messages", "conversations")
        return [self._fields.context + self._fields.question + chats, self._fields.answer + chats]

    def _find_roles(self, keys: tuple[str, ...]) -> str:
        """Notes what each field becomes, and gives the answer's."""
        found = {
            role: next((name for name in getattr(self._fields, role) if name in keys), "")
            for role in ("context", "question", "answer", "group")
        }
        self.roles |= {name: role for role, name in found.items() if name}
        self.roles |= {name: "no answer" for name in keys if name == "is_impossible"}
        return found["answer"]

    def row(self, record: Record) -> Example:
        field = self._answer_field(tuple(record))
        given = record.get(field)
        # An `output` may be meant to read like a list, and so may JSON in an `answer`.
        if (
            self.kind in TABLES
            and isinstance(given, str)
            and (
                field == "answers" or (field in ("answer", "label") and given[:2] in ("['", "{'", "[(", "[["))
            )
        ):
            record = {**record, field: cells.unpacked(given)}
        if self._names:
            record = {**record, field: cells.named(record.get(field), self._names)}
        return self._fields.example(record)

    def finished(self, place: object, rows: list[Example]) -> list[Example]:
        if (
            "instruction" not in self.roles
            and self._fields.context
            and (bare := sum(not row.context for row in rows))
        ):
            _log.warning("%s: %d of %d rows have a question but no context.", place, bare, len(rows))
        return rows

    def labels(self, rows: Sequence[Example]) -> Iterable[str]:
        answers = [row.answers[0] for row in rows]
        return [counted("labels", answers) if recur(answers) else f"{len(set(answers)):,} different answers"]
