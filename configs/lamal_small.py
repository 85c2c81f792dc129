"""Subsets of real WOZ, QA-SRL and SST on distilgpt2.

    python run.py train --config=lamal_small --workdir=runs/small
    python run.py sweep --config=lamal_small --workdir=runs/small_sweep

On 2 CPU cores a run takes 12 minutes, and the average score is 56.3. docs/results.md has every cell.

`lamal_small:paper` replays as the paper does, with the same model, data and optimiser. It scores 40.3.
`lamal_small:adapters` has the `adapters` preset's model and method. It takes 9 minutes, and scores 72.7.
"""

from typing import Any

from ml_collections import ConfigDict

from lamal_jax.config import DEPARTURES, defaults
from lifelong_jax.config import read_preset

VARIANTS = ("paper", "adapters")


def get_config(variant: str = "") -> ConfigDict:
    config = read_preset("adapters" if variant == "adapters" else "lamal")
    config.tasks = ("woz", "srl", "sst")
    config.max_train_examples = 400
    config.max_test_examples = 256
    config.importance_examples = 64
    config.allow_forgetting = True  # How much is forgotten is what it measures.
    config.keep_samples = True
    if variant == "paper":
        config.update({field: defaults()[field] for field in (*DEPARTURES, "lm_weight", "gamma", "top_k")})
    return config


def get_sweep(variant: str = "") -> list[dict[str, Any]]:
    if variant:
        return [{}]
    methods = ("lamal", "finetune", "multitask", "real_replay", "ewc", "mas", "agem")
    return [
        *({"method": method} for method in methods),
        {"gamma": 0.05},
        {"task_tokens": False},
        *({"method": method, "tasks": ("sst", "srl", "woz")} for method in methods[:2]),
    ]
