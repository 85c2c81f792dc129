"""The CL-LSTM paper's Exp2 (Table 5): slots alone on five tasks.

    python run.py train --config=cl_lstm_exp2 --workdir=runs/exp2
    python run.py sweep --config=cl_lstm_exp2 --workdir=runs/exp2_sweep

On 2 CPU cores a run takes 3 minutes, and slot F1 is 68 (the paper: 48). docs/results.md has every cell.
"""

from typing import Any

from ml_collections import ConfigDict

from cl_lstm_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.tasks = ("atis", "snips", "weather_reminder", "restaurant", "movie")
    config.intent_weight = 0.0
    config.split_words = False  # The data sets' tokens are the paper's words.
    return config


def get_sweep() -> list[dict[str, Any]]:
    methods = ("cl_lstm", "finetune", "ewc")
    return [{"method": "joint"}, *({"method": name, "exemplars": n} for name in methods for n in (50, 500))]
