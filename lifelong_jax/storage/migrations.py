"""Reading what format version 1 stored. It is converted in memory, and the next save writes version 2.

Each system converts its own model, in its `migrations.py`. `scores.with_rows` converts `results.json`.
"""

from typing import Any

import jax

from lifelong_jax.freezing import Frozen
from lifelong_jax.state import State, Tree


def run_record(record: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's JSON with task ids and a history. When each task was learned is not known."""
    data = [{"id": number} | task for number, task in enumerate(record["data"], 1)]
    learned = data[: sum(len(stage["tasks"]) for stage in record["stages"])]
    history = [
        {"event": "learned", "task_id": task["id"], "task": task["name"], "time": None} for task in learned
    ]
    return record | {"data": data, "history": history, "next_id": len(data) + 1}


def trainer_arrays(arrays: Tree, prepared: State) -> Tree:
    """A checkpoint within a stage had all leaves of the training state in one list, the weights first."""
    if "state" not in arrays:
        return arrays
    leaves = [arrays["state"][str(number)] for number in range(len(arrays["state"]))]
    weights, structure = jax.tree.flatten(prepared.params)
    count, frozen = len(weights), Frozen.of(prepared)
    return {
        "params": frozen.trained(jax.tree.unflatten(structure, leaves[:count])),
        "best": frozen.trained(arrays.get("best", {})),
        "rest": {str(number): leaf for number, leaf in enumerate(leaves[count:])},
    }
