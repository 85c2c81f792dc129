"""What one field may stand for: a list that was written as text, or a class given by its number."""

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from lifelong_jax.errors import UserError
from lifelong_jax.files.text import column_key

_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++"""
_FLAT = re.compile(rf"\[\s*+(?:(?:{_ITEM})[\s,]*+)*+\]")
_ARRAY = re.compile(r"array\((\[.*?\])(?:,\s*dtype=\w+)?\)", re.DOTALL)


def unpacked(value: Any) -> Any:
    """The list or mapping that pandas wrote into a cell, or else the value itself."""
    if not isinstance(value, str) or (text := value.strip())[:1] + text[-1:] not in ("[]", "{}"):
        return value
    if _FLAT.fullmatch(text):  # NumPy writes no commas, and Python would join such strings.
        text = f"[{', '.join(re.findall(_ITEM, text))}]"
    try:
        with warnings.catch_warnings(action="ignore"):
            found = ast.literal_eval(_ARRAY.sub(r"\1", text))
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        return value
    return found if isinstance(found, list | dict) else value


def listed(option: str) -> list[str]:
    """The names in an option: a list in task.json, or text with `+` or commas between them."""
    mark = next((mark for mark in "\n+," if mark in option), ",")
    return [name.strip() for name in option.split(mark)] if option else []


def named(value: Any, names: Sequence[str]) -> Any:
    """Class numbers as their names. Anything else, and the -1 of a hidden label, stays as it is."""
    if isinstance(value, list | tuple):
        return [item if isinstance(item, list | tuple) else named(item, names) for item in value]
    if not (text := str(value).strip().removesuffix(".0")).isdecimal() or len(text) > 9:
        return value
    if int(text) >= len(names):
        raise UserError(f"there are {len(names)} names, counted from 0, and so none for {text}")
    return names[int(text)]


def class_names(features: Any) -> dict[str, Sequence[str]]:
    """By field, from a Hugging Face data set's features: the objects, or their JSON."""

    def part(feature: Any, name: str) -> Any:
        return feature.get(name) if isinstance(feature, Mapping) else getattr(feature, name, None)

    fields = features.items() if isinstance(features, Mapping) else ()
    found = {name: part(one, "names") or part(part(one, "feature"), "names") for name, one in fields}
    return {column_key(name): names for name, names in found.items() if isinstance(names, list)}
