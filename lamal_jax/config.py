"""LAMAL's settings. The defaults are the paper's; `configs/lamal.py` has the ones that we recommend."""

from typing import Any

from ml_collections import ConfigDict

from lifelong_jax.config import check_choice, check_range, shared_defaults

# Our additions to the paper's method, each at the value that turns it off.
DEPARTURES = {
    "min_updates": 0,
    "one_pass": False,
    "new_token_rate": 1.0,
    "question_first": False,
    "checked_replay": False,
    "reject_chaos": False,
    "greedy_answers": False,
    "closed_labels": False,
    "least_replay": 0,
    "updates_per_label": 0,
}
# What a run that was stored without these fields has.
EARLIER_SETTINGS = {
    field: DEPARTURES[field] for field in ("closed_labels", "least_replay", "updates_per_label")
}
OWN_DATA_UPDATES = 48  # Enough for the preset's model to learn to write a task of 20 rows.


def defaults() -> ConfigDict:
    config = shared_defaults("lamal")
    config.method = "lamal"
    config.model = "openai-community/gpt2"
    config.lora_rank = 0  # 0 trains all weights.
    config.prompt_form = "auto"  # "text" for adapters, and otherwise "tokens".
    config.max_length = 1024
    config.precision = "auto"
    config.activation_gb = 0.0  # 0 is 1.5 on a CPU, and a third of an accelerator's memory.

    config.epochs = 9
    config.batch_size = 0  # 0 is the authors' max(4, rows // 1500).
    config.learning_rate = 6.25e-5
    config.warmup_epochs = 0.005
    config.adam_epsilon = 1e-4
    config.weight_decay = 0.01
    config.dropout = 0.1

    config.lm_weight = 0.25
    config.gamma = 0.2
    config.top_k = 20
    config.task_tokens = False
    config.keep_samples = False  # Writes pseudo samples to replay/, as long as every task is a public one.
    config.update(DEPARTURES)

    config.encoder = "sentence-transformers/all-MiniLM-L6-v2"  # adapters: the router's.
    config.encoder_prefix = ""

    config.memory_size = 2000  # real_replay and agem: rows kept of each task.
    config.penalty_strength = 1.0  # ewc and mas: times the strength in the method's file.
    config.importance_examples = 256

    config.replay_interval = 10_000  # mbpa: new examples between two replays.
    config.neighbours = 32
    config.adaptation_steps = 20
    config.adaptation_rate = 2e-3
    return config


def check(config: ConfigDict) -> None:
    check_range(config, 0, "batch_size", "warmup_epochs", "weight_decay", "activation_gb", "penalty_strength")
    check_range(
        config, 0, "lm_weight", "gamma", "top_k", "new_token_rate", "min_updates", "least_replay", "lora_rank"
    )
    check_range(config, 0, "updates_per_label")
    check_range(config, 1e-12, "adam_epsilon")
    check_range(config, 0, "dropout", below=1)
    check_range(config, 1, "memory_size", "importance_examples", "replay_interval", "neighbours")
    check_range(config, 0, "adaptation_steps", "adaptation_rate")
    check_range(config, 16, "max_length")
    check_choice(config, "precision", ("auto", "float32", "bfloat16"))
    check_choice(config, "prompt_form", ("auto", "tokens", "text", "chat"))


def repeats(config: ConfigDict, rows: int, new_labels: int) -> int:
    """How often an epoch shows each row of a task, so that the task gets about the updates that it needs."""
    updates = max(config.min_updates, config.updates_per_label * new_labels)
    return max(1, round(updates * (config.batch_size or 4) / (config.epochs * rows)))


def replay_cells(*gammas: float) -> list[dict[str, Any]]:
    """Sweep cells for LAMAL at each sampling ratio, with the shared GEN token and with task tokens."""
    return [{"gamma": gamma, "task_tokens": own} for gamma in gammas for own in (False, True)]
