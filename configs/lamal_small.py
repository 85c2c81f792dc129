"""Subsets of real WOZ, QA-SRL and SST on distilgpt2."""

from ml_collections import ConfigDict

from lifelong_jax.config import read_preset

VARIANTS = ("paper",)


def get_config(variant: str = "") -> ConfigDict:
    config = read_preset("lamal")
    config.tasks = ("woz", "srl", "sst")
    config.max_train_examples = 600
    config.max_test_examples = 256
    if variant == "paper":
        config.update(one_pass=False, question_first=False, task_embedding=False, checked_replay=False)
        config.update(
            reject_chaos=False, balance_answers=False, greedy_answers=False, top_k=20, gamma=0.2, new_token_rate=1.0
        )
    return config
