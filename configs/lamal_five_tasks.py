"""The paper's Table 4 and Figure 4: the five decaNLP tasks, from the largest to the smallest.

    python run.py sweep --config=lamal_five_tasks --workdir=runs/five_tasks

It needs an accelerator, and has no time or score of ours: it has not been run at full size.
"""

from typing import Any

from ml_collections import ConfigDict

from lamal_jax.config import defaults, replay_cells


def get_config() -> ConfigDict:
    config = defaults()
    config.tasks = ("squad", "wikisql", "sst", "srl", "woz")
    config.eval_every_epoch = True
    config.keep_samples = True
    config.memory_size = 12_000  # Above 0.2 of WikiSQL's 56,355 rows, so no stored row need repeat.
    return config


def get_sweep() -> list[dict[str, Any]]:
    baselines = [{"method": method} for method in ("finetune", "mas", "multitask")]
    real = [{"method": "real_replay", "gamma": gamma} for gamma in (0.05, 0.2)]
    return [*baselines, *replay_cells(0.05, 0.2), *real]
