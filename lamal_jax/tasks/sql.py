"""WikiSQL's queries: writing one as text, and reading text back into a logical form."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lamal_jax.tasks.words import words

AGGREGATES = ("", "max", "min", "count", "sum", "avg")
OPERATORS = ("=", ">", "<", "op")
_SYMBOLS = OPERATORS[:3]  # No published query has the fourth.


class Form(NamedTuple):
    """Columns and values are in lower case and without spaces."""

    aggregate: str
    column: str
    conditions: tuple[tuple[str, str, str], ...]


def write_query(header: Sequence[str], sql: Mapping[str, Any]) -> str:
    conditions = " and ".join(f"{header[i]} {OPERATORS[op]} {value}" for i, op, value in sql["conds"])
    select = f"select {AGGREGATES[sql['agg']]} {header[sql['sel']]} from table"
    return f"{select} where {conditions}" if conditions else select


def encode_query(header: Sequence[str], sql: Mapping[str, Any]) -> str:
    return json.dumps({"header": header, "sel": sql["sel"], "agg": sql["agg"], "conds": sql["conds"]})


def decode_query(query: str) -> tuple[list[str], Form]:
    """The table's columns and the reference form."""
    sql = json.loads(query)
    columns = ["".join(words(name)) for name in sql["header"]]
    conditions = tuple(
        (columns[i], OPERATORS[op], "".join(words(str(value)))) for i, op, value in sql["conds"]
    )
    return columns, Form(AGGREGATES[sql["agg"]], columns[sql["sel"]], conditions)


def _similarity(first: str, second: str) -> float:
    """The longest common subsequence's share of the longer string."""
    lengths = [0] * (len(second) + 1)
    for character in first:
        diagonal = 0
        for j, other in enumerate(second, 1):
            longest = diagonal + 1 if character == other else max(lengths[j], lengths[j - 1])
            diagonal, lengths[j] = lengths[j], longest
    return lengths[-1] / max(len(first), len(second), 1)


def _nearest(pieces: Sequence[str], columns: Sequence[str]) -> tuple[float, str]:
    text = "".join(pieces)
    if text in columns:
        return 1.0, text
    return max(
        ((_similarity(text, name), name) for name in columns), key=lambda pair: (pair[0], -len(pair[1]))
    )


def _condition_start(pieces: Sequence[str], columns: Sequence[str]) -> tuple[str, int] | None:
    """The column that these words begin with and the place of its operator, if they begin a condition."""
    operators = [i for i, piece in enumerate(pieces) if piece in _SYMBOLS]
    for i in reversed(operators):  # A column's name may itself hold an operator or the word "and".
        if "".join(pieces[:i]) in columns:
            return "".join(pieces[:i]), i
    if operators and operators[0] and "and" not in pieces[: operators[0]]:
        return _nearest(pieces[: operators[0]], columns)[1], operators[0]
    return None


def parse_query(text: str, columns: Sequence[str]) -> Form | None:
    """None if the text is not a query. A misspelt column is read as the nearest one, as in the paper."""
    pieces = words(text)
    end = next((i for i in range(2, len(pieces)) if pieces[i : i + 2] == ["from", "table"]), None)
    if end is None or pieces[0] != "select":
        return None
    selected, rest = pieces[1:end], pieces[end + 2 :]
    aggregate, (fit, column) = "", _nearest(selected, columns)
    if selected[0] in AGGREGATES and (without := _nearest(selected[1:], columns))[0] > fit:
        aggregate, column = selected[0], without[1]
    if rest and rest[0] != "where":
        return None
    conditions = []
    while rest:
        rest = rest[1:]  # Drops "where" or "and".
        if not (start := _condition_start(rest, columns)):
            return None
        name, at = start
        joins = (i for i in range(at + 2, len(rest)) if rest[i] == "and")
        end = next((i for i in joins if _condition_start(rest[i + 1 :], columns)), len(rest))
        conditions.append((name, rest[at], "".join(rest[at + 1 : end])))
        rest = rest[end:]
    return Form(aggregate, column, tuple(conditions))
