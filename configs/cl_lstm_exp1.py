"""The CL-LSTM paper's Exp1 (Tables 2 to 4 and 6): slots and intents on three tasks.

    python run.py train --config=cl_lstm_exp1 --workdir=runs/exp1
    python run.py sweep --config=cl_lstm_exp1 --workdir=runs/exp1_sweep

On 2 CPU cores a run takes a minute, and slot F1 is 77.4 (the paper: 74.7). docs/results.md has every cell.
"""

from typing import Any

from ml_collections import ConfigDict

from cl_lstm_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.tasks = ("atis", "snips", "weather_reminder")
    config.split_words = False  # The data sets' tokens are the paper's words.
    return config


def get_sweep() -> list[dict[str, Any]]:
    others = ("finetune", "cl_lstm_minus", "cl_lstm_plus", "lwf", "ewc", "cl_lstm_ewc", "agem")
    return [
        *({"method": "cl_lstm", "exemplars": count} for count in (50, 500, 100, 200, 300)),
        *({"method": method, "seed": seed} for method in ("cl_lstm", "finetune") for seed in (1, 2)),
        {"method": "joint"},
        *({"method": method, "exemplars": count} for method in others for count in (50, 500)),
    ]
