"""The paper's Table 3: GPT-2 on each of the ten tasks alone.

    python run.py sweep --config=lamal_single_task --workdir=runs/single_task

It needs an accelerator, and has no time or score of ours: it has not been run at full size.
The paper has 90.9 on SST.
"""

from typing import Any

from ml_collections import ConfigDict

from lamal_jax.config import defaults

TASKS = ("squad", "wikisql", "sst", "srl", "woz", "agnews", "amazon", "dbpedia", "yahoo", "yelp")


def get_config() -> ConfigDict:
    config = defaults()
    config.tasks = ("sst",)
    config.method = "finetune"
    return config


def get_sweep() -> list[dict[str, Any]]:
    return [{"tasks": (task,)} for task in TASKS]
