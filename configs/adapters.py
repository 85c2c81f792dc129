"""The settings that we recommend for your own free-text tasks: a frozen model, and a LoRA for each task.

    python run.py train --config=adapters --config.tasks=FOLDER,FOLDER --workdir=runs/mine

On 2 CPU cores, 400 rows each of WOZ, QA-SRL and SST take 9 minutes (Zen 3), and their average is 72.7.
"""

from ml_collections import ConfigDict

from lamal_jax.config import OWN_DATA_UPDATES, defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method = "adapters"
    config.model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.lora_rank = 16
    config.prompt_form = "text"
    config.closed_labels = True
    config.epochs = 2
    config.min_updates = OWN_DATA_UPDATES
    config.batch_size = 8
    config.learning_rate = 1.5e-3
    config.warmup_epochs = 0.1
    config.adam_epsilon = 1e-8
    config.dropout = 0.0
    config.allow_forgetting = False
    return config
