"""SQuAD's JSON, and LAMOL's files in that shape with the answer files beside them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lamal_jax.tasks.example import Example, Fields
from lamal_jax.tasks.sql import encode_query
from lifelong_jax.errors import UserError
from lifelong_jax.files.containers import squad_questions
from lifelong_jax.files.text import convert, read_json

LAMOL_METRICS = {"woz.en": "dsem", "wikisql": "lfem", "srl": "nf1", "squad": "nf1"}


def _questions(path: Path) -> list[dict[str, Any]]:
    return squad_questions(path, read_json(path))


def _examples(path: Path, questions: list[dict[str, Any]]) -> Iterator[Example]:
    return convert(path, enumerate(questions, 1), Fields().example, "question")


def read_squad(path: Path) -> Iterator[Example]:
    return _examples(path, _questions(path))


def read_lamol_test(path: Path, prefix: str) -> list[Example]:
    """The test split of `woz.en` or `wikisql`, which pairs with the answer file once sorted by id."""
    companion = path.with_name(f"{prefix}_answers.json")
    questions, extras = _questions(path), read_json(companion)
    try:
        if len(questions) != len(extras):
            raise UserError(f"{path} has {len(questions)} questions, but {companion.name} has {len(extras)}.")
        pairs = zip(_examples(path, sorted(questions, key=lambda item: item["id"])), extras, strict=True)
        if prefix == "wikisql":
            return [
                row._replace(query=encode_query(extra["table"]["header"], extra["sql"]))
                for row, extra in pairs
            ]
        turns = []
        for row, (turn_id, _) in pairs:
            dialogue, _, turn = turn_id.rpartition("_")
            turns.append((dialogue, int(turn), row._replace(group=dialogue)))
        return [row for _, _, row in sorted(turns)]
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path} and {companion.name} are not in LAMOL's format ({error!r}).") from None
