"""Parsers for the published files of the built-in tasks."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from lamal_jax.tasks.example import Example
from lamal_jax.tasks.sql import encode_query, write_query
from lamal_jax.tasks.squad import read_squad
from lamal_jax.tasks.words import spaced
from lifelong_jax.errors import UserError
from lifelong_jax.files import intents
from lifelong_jax.files.tables import read_cells
from lifelong_jax.files.text import convert, filled_lines, read_json, read_lines


def _lowered(context: str, question: str, answer: str, group: str = "", query: str = "") -> Example:
    return Example(spaced(context), question.lower(), (spaced(answer),), group, query)


def _sst(path: Path) -> Iterator[Example]:
    for _, (label, sentence) in islice(read_cells(path, read_lines(path)), 1, None):
        yield _lowered(
            sentence, "Is this review negative or positive?", {"0": "negative", "1": "positive"}[label]
        )


_SRL_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LAB-": "<", "-RAB-": ">", "-AMP-": "&", "%pw": " "}
_SRL_EDITS = (
    (re.compile(r" (?=[.,;!?:)%]|'(?:ll|t|s|m|d|re)|n't )|(?<=[($]) "), ""),
    (re.compile(" - "), "-"),
    (re.compile("`|''|[“”]"), ""),
    (re.compile(" '"), ""),
)
# Where one of these answers is not in its sentence, decaNLP puts the sentence's own wording.
_SRL_REWORDED = {
    "Darcy Burner": "Darcy Burner and other 2008 Democratic congressional candidates, "
    "in cooperation with some retired national security officials",
    "E Street Band": "plan to work with the E Street Band again in the future",
    "an electric sender": "an electronic sender",
    "Rather than name the": "rather die than name the cause of his disease to his father",
}


def _detokenize(text: str) -> str:
    text = " ".join(text.split())
    for escape, character in _SRL_ESCAPES.items():
        text = text.replace(escape, character)
    for pattern, replacement in _SRL_EDITS:
        text = pattern.sub(replacement, text)
    return " ".join(text.split())


def _srl(path: Path) -> Iterator[Example]:
    """Keeps only the first answer, as the paper's files do."""
    lines = (line for _, line in filled_lines(path))
    for header in lines:
        _, predicates = header.split("\t")
        context = _detokenize(next(lines, ""))
        for _ in range(int(predicates)):
            _, _, questions = next(lines, "").split("\t")
            for _ in range(int(questions)):
                *slots, _, answers = next(lines, "").split("\t")
                question = _detokenize(" ".join(slot for slot in slots if slot != "_") + "?")
                answer = _detokenize(answers.split("###")[0])
                if answer.lower() not in context.lower():
                    answer = next((new for old, new in _SRL_REWORDED.items() if old in answer), answer)
                yield _lowered(context, question, answer)


def _woz(path: Path) -> Iterator[Example]:
    for number, dialogue in enumerate(read_json(path)):
        before: list[str] = []
        for turn in dialogue["dialogue"]:
            acts = ", ".join(act if isinstance(act, str) else ": ".join(act) for act in turn["system_acts"])
            pairs = [(belief["act"], pair) for belief in turn["belief_state"] for pair in belief["slots"]]
            state = [": ".join(pair) for act, pair in pairs if act == "inform"]
            informed = ", ".join(pair for pair in state if pair not in before)
            requested = ", ".join(pair[1] for act, pair in pairs if act == "request")
            before = state
            yield _lowered(
                f"{acts} -- {turn['transcript']}" if acts else turn["transcript"],
                "What is the change in state?",
                f"{informed}; {requested}" if informed or requested else "None",
                group=f"en_{number}",
            )


_SQL_KEY_WORDS = (
    "MAX, MIN, COUNT, SUM, AVG, =, >, <, OP, SELECT, WHERE, AND, COL, TABLE, CAPTION, PAGE, SECTION, "
    "OP, COND, QUESTION, AGG, AGGOPS, CONDOPS"
)


def _json_lines(path: Path) -> Iterator[Any]:
    return (json.loads(line) for _, line in filled_lines(path))


def _wikisql(questions: Path, tables: Path) -> Iterator[Example]:
    headers = {table["id"]: table["header"] for table in _json_lines(tables)}
    for row in _json_lines(questions):
        header = headers[row["table_id"]]
        yield _lowered(
            f"The table has columns {', '.join(header)} and key words {_SQL_KEY_WORDS}-- {row['question']}",
            "What is the translation from English to SQL?",
            write_query(header, row["sql"]),
            query=encode_query(header, row["sql"]),
        )


def _classified(classes: Sequence[str], path: Path) -> Iterator[Example]:
    """Zhang et al.'s CSV: a class counted from 1, then the text columns, which are joined by a space."""
    question = f"Is this sentence {', '.join(classes[:-1])}, or {classes[-1]}?"
    answers = {str(number): (name,) for number, name in enumerate(classes, 1)}

    def example(cells: list[str]) -> Example:
        if cells[0] not in answers or len(cells) < 2:
            raise UserError(f"expected a class from 1 to {len(classes)} and then text, not {cells[0][:40]!r}")
        return Example(" ".join(filter(None, map(str.strip, cells[1:]))), question, answers[cells[0]])

    return convert(path, read_cells(path, read_lines(path)), example)


def _intent_rows(name: str, *where: Path | str) -> Iterator[Example]:
    for text, intent in intents.PARSERS[name](*where):
        yield Example(" ".join(text.split()), "What is the intent?", (intent.replace("_", " "),))


_STARS = ("very negative", "negative", "neutral", "positive", "very positive")
CLASSES = {
    "agnews": ("World", "Sports", "Business", "Sci/Tech"),
    "amazon": _STARS,
    "yelp": _STARS,
    "dbpedia": (
        *("Company", "EducationalInstitution", "Artist", "Athlete", "OfficeHolder", "MeanOfTransportation"),
        *("Building", "NaturalPlace", "Village", "Animal", "Plant", "Album", "Film", "WrittenWork"),
    ),
    "yahoo": (
        *("Society & Culture", "Science & Mathematics", "Health", "Education & Reference"),
        *("Computers & Internet", "Sports", "Business & Finance", "Entertainment & Music"),
        *("Family & Relationships", "Politics & Government"),
    ),
}
PARSERS: Mapping[str, Callable[..., Iterable[Example]]] = {
    "sst": _sst,
    "srl": _srl,
    "woz": _woz,
    "squad": read_squad,
    "wikisql": _wikisql,
    **{name: partial(_classified, classes) for name, classes in CLASSES.items()},
    **{name: partial(_intent_rows, name) for name in ("banking77", "clinc150")},
}
