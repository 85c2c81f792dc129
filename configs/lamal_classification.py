"""The paper's Table 5: five classification tasks in four orders, LAMAL against MbPA++.

    python run.py sweep --config=lamal_classification --workdir=runs/classification

`lamal_classification:lamal` and `lamal_classification:mbpa` are one method alone.

It needs an accelerator, and has no time or score of ours: it has not been run at full size.
"""

from typing import Any

from ml_collections import ConfigDict

from lamal_jax.config import defaults

ORDERS = (
    ("yelp", "agnews", "dbpedia", "amazon", "yahoo"),
    ("dbpedia", "yahoo", "agnews", "amazon", "yelp"),
    ("yelp", "yahoo", "amazon", "dbpedia", "agnews"),
    ("agnews", "yelp", "amazon", "yahoo", "dbpedia"),
)
VARIANTS: dict[str, dict[str, Any]] = {
    "lamal": {},
    "mbpa": {
        "method": "mbpa",
        "model": "google-bert/bert-base-uncased",
        "epochs": 1,
        "batch_size": 32,
        "max_length": 128,
        "learning_rate": 3e-5,
    },
}


def get_config(variant: str = "lamal") -> ConfigDict:
    config = defaults()
    config.tasks = ORDERS[0]
    config.task_tokens = True
    config.keep_samples = True
    config.update(VARIANTS[variant])
    return config


def get_sweep(variant: str = "") -> list[dict[str, Any]]:
    methods = [VARIANTS[variant]] if variant else VARIANTS.values()
    return [method | {"tasks": order} for method in methods for order in ORDERS]
