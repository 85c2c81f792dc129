"""The paper's Table 2 and Figure 3: SST, QA-SRL and WOZ in six orders, under ten methods.

    python run.py sweep --config=lamal_three_tasks --workdir=runs/three_tasks

It needs an accelerator, and has no time or score of ours: it has not been run at full size.
The paper's average at γ = 0.2 is 79.7.
"""

import itertools
from typing import Any

from ml_collections import ConfigDict

from lamal_jax.config import defaults, replay_cells


def get_config() -> ConfigDict:
    config = defaults()
    config.tasks = ("sst", "srl", "woz")
    config.keep_samples = True
    return config


def get_sweep() -> list[dict[str, Any]]:
    methods = [{"method": method} for method in ("finetune", "ewc", "mas")] + replay_cells(0.0, 0.05, 0.2)
    orders = itertools.permutations(get_config().tasks)
    return [*(cell | {"tasks": order} for order in orders for cell in methods), {"method": "multitask"}]
