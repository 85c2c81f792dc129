"""Run folders with made-up scores, written by the product's own writers."""

import itertools

import pytest

from lifelong_jax import scores
from lifelong_jax.config import shared_defaults
from lifelong_jax.storage.run_folder import RunFolder

DEFAULTS = {
    "lamal": {
        "method": "lamal",
        "model": "openai-community/gpt2",
        "epochs": 9,
        "gamma": 0.2,
        "lm_weight": 0.25,
        "top_k": 20,
        "max_length": 1024,
        "task_tokens": False,
        "one_pass": False,
        "question_first": False,
        "checked_replay": False,
        "greedy_answers": False,
        "new_token_rate": 1.0,
    },
    "cl_lstm": {"method": "cl_lstm", "epochs": 9, "exemplars": 50},
}


def write_run(path, tasks, matrices, system="lamal", complete=False, errors=None, rows=100, **fields):
    """`matrices` maps a metric to its rows. A number stands for a LAMAL score that never changes."""
    joint = fields.get("method") in ("joint", "multitask")
    names = ["+".join(tasks)] if joint else tasks
    if not isinstance(matrices, dict):
        matrices = {
            "score" if system == "lamal" else "slot_f1": [[float(matrices)] * len(tasks)] * len(names)
        }
    sizes = {"train": rows, "valid": rows // 10, "test": rows // 5}
    data = [
        {"name": task, "source": task, "metric": "", "complete": complete, "sizes": sizes} for task in tasks
    ]
    stages = []
    for stage in range(max(map(len, matrices.values()), default=0)):
        found = {
            task: {metric: m[stage][column] for metric, m in matrices.items() if m[stage][column] is not None}
            for column, task in enumerate(tasks)
        }
        standard = {task: {"score": error} for task, error in zip(tasks, errors or (), strict=False)}
        stages.append(
            {"name": names[stage], "scores": found, "standard_errors": standard, "seconds": {"train": 2}}
        )
    folder = RunFolder(path)
    folder.write_config(
        shared_defaults(system).to_dict() | DEFAULTS[system] | {"tasks": tasks} | fields, data
    )
    if stages:
        folder.write("results.json", scores.results(data, stages, "test"))
    return path


@pytest.fixture
def make_run(tmp_path):
    numbers = itertools.count()
    return lambda *args, **kwargs: write_run(tmp_path / "runs" / f"{next(numbers):02}", *args, **kwargs)
