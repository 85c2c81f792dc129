"""Eleven real tasks in a row, with the `adapters` preset's settings.

    python run.py train --config=lamal_long --workdir=runs/long
    python run.py sweep --config=lamal_long --workdir=runs/long_sweep

A run takes 53 minutes on 2 cores of a Zen 3, and averages 66.3.
"""

from typing import Any

from ml_collections import ConfigDict

from lifelong_jax.config import read_preset

# The two sets of intents need more rows, for their many labels, and their rows are short.
TASKS = (
    *("woz", "agnews", "srl", "banking77?train_rows=1000", "wikisql", "amazon"),
    *("squad", "dbpedia", "clinc150?train_rows=1000", "yelp", "sst"),
)


def get_config() -> ConfigDict:
    config = read_preset("adapters")
    config.tasks = TASKS
    config.max_train_examples = 200
    config.max_test_examples = 128
    config.max_length = 224
    config.score_every = len(TASKS)
    config.allow_forgetting = True  # How much is forgotten is what it measures.
    return config


def get_sweep() -> list[dict[str, Any]]:
    return [*({"method": method} for method in ("adapters", "multitask", "finetune")), replaying()]


def replaying() -> dict[str, Any]:
    """The cell that has the `lamal` preset's method and format, on the `adapters` preset's model."""
    adapters, lamal = read_preset("adapters"), read_preset("lamal")
    own = ("model", "lora_rank", "learning_rate", "new_token_rate", "epochs")
    return {
        field: lamal[field] for field in lamal if field not in own and lamal[field] != adapters[field]
    } | {"new_token_rate": 5.0}
