"""The one place where records become arrays and JSON, and come back from them.

In the JSON, {"$array": key} stands for an array, {"$record": name, ...} for a record and {"$part": ...} for
a part. Every sequence comes back as a tuple.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from lifelong_jax.devices import fetch
from lifelong_jax.state import RECORD_TYPES, Part

type Arrays = dict[str, np.ndarray]

_PLAIN = (str, int, float, type(None))


def encode(value: Any, store: Callable[[Part[Any]], str] | None = None) -> tuple[Any, Arrays]:
    """`value` as JSON, and the arrays that the JSON refers to.

    Args:
        value: Anything that `state.record` allows in a field.
        store: Keeps a part elsewhere, and gives its name. Without it, parts are encoded in place.
    """
    arrays: Arrays = {}
    names = {kind: name for name, kind in RECORD_TYPES.items()}

    def walk(value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, np.ndarray | jax.Array):
            arrays[key := str(len(arrays))] = np.asarray(fetch(value), order="C")
            return {"$array": key}
        if isinstance(value, Part):
            return {"$part": store(value)} if store else {"$part": value.label, "value": walk(value.value)}
        if type(value) in names:
            fields = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
            return {"$record": names[type(value)]} | {name: walk(getattr(value, name)) for name in fields}
        if isinstance(value, Mapping):
            return {str(key): walk(item) for key, item in value.items()}
        if type(value) in (tuple, list):
            return [walk(item) for item in value]
        raise TypeError(f"A {type(value).__name__} cannot be stored. Mark its class with state.record.")

    return walk(value), arrays


def decode(content: Any, arrays: Arrays, load: Callable[[str], Part[Any]] | None = None) -> Any:
    """The reverse of `encode`. `load` gives the part that its `store` named."""

    def walk(content: Any) -> Any:
        if isinstance(content, list):
            return tuple(map(walk, content))
        if not isinstance(content, dict):
            return content
        if "$array" in content:
            return arrays[content["$array"]]
        if "$part" in content:
            return load(content["$part"]) if load else Part(content["$part"], walk(content["value"]))
        fields = {name: walk(item) for name, item in content.items() if name != "$record"}
        return RECORD_TYPES[content["$record"]](**fields) if "$record" in content else fields

    return walk(content)
