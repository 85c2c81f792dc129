"""The paper's Figure 5: five sampling ratios, with and without task tokens, scored after every epoch.

    python run.py sweep --config=lamal_gamma --workdir=runs/gamma

It needs an accelerator, and has no time or score of ours: it has not been run at full size.
"""

from typing import Any

from ml_collections import ConfigDict

from lamal_jax.config import defaults, replay_cells


def get_config() -> ConfigDict:
    config = defaults()
    config.tasks = ("wikisql", "sst", "srl", "woz")
    config.eval_every_epoch = True
    config.keep_samples = True
    return config


def get_sweep() -> list[dict[str, Any]]:
    return replay_cells(0.01, 0.03, 0.1, 0.3, 1.0)
