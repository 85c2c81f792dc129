"""The settings that we recommend for your own tasks.

    python run.py train --config=lamal --config.tasks=FOLDER,FOLDER --workdir=runs/mine

On 2 CPU cores, 400 rows each of WOZ, QA-SRL and SST take 12 minutes, and their average score is 56.3.
"""

from ml_collections import ConfigDict

from lamal_jax.config import OWN_DATA_UPDATES, defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.model = "distilbert/distilgpt2"
    config.epochs = 3
    config.min_updates = OWN_DATA_UPDATES
    config.batch_size = 8
    config.learning_rate = 2e-4
    config.warmup_epochs = 0.1
    config.adam_epsilon = 1e-8
    config.task_tokens = True
    config.one_pass = True
    config.new_token_rate = 30.0
    config.question_first = True
    config.checked_replay = True
    config.reject_chaos = True
    config.greedy_answers = True
    config.closed_labels = True
    config.least_replay = 20
    config.updates_per_label = 12
    config.top_k = 0
    config.lm_weight = 2.0
    config.gamma = 1.2
    config.allow_forgetting = False
    return config
