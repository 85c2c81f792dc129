"""`routed` on the CL-LSTM paper's streams, and on two of close domains.

    python run.py sweep --config=cl_lstm_routed --workdir=runs/routed

It is Exp1 with the `cl_lstm` preset's settings. `:exp2` is Exp2, and in `:snips` and `:atis` each
intent of that data set is a task.

On 2 CPU cores a run of Exp1 takes 3 minutes, and slot F1 is 95.5. docs/results.md has the others.
"""

from typing import Any

from ml_collections import ConfigDict

from lifelong_jax.config import read_preset

INTENTS = {
    "snips": "AddToPlaylist BookRestaurant GetWeather PlayMusic RateBook SearchCreativeWork "
    "SearchScreeningEvent",
    # The intents that have 100 training rows or more.
    "atis": "atis_flight atis_airfare atis_ground_service atis_airline atis_abbreviation",
}
VARIANTS = ("exp2", *INTENTS)


def get_config(variant: str = "") -> ConfigDict:
    config = read_preset("cl_lstm")
    config.allow_forgetting = True  # How much is forgotten is what it measures.
    if variant in INTENTS:
        config.tasks = tuple(f"{variant}?intent={intent}" for intent in INTENTS[variant].split())
    else:
        paper = read_preset(f"cl_lstm_{variant or 'exp1'}")
        config.tasks, config.intent_weight = paper.tasks, paper.intent_weight
    return config


def get_sweep(variant: str = "") -> list[dict[str, Any]]:
    if variant not in INTENTS:
        return [*({"seed": seed} for seed in range(3)), {"method": "joint"}]
    paper = read_preset("cl_lstm_exp1")
    fields = ("method", "exemplars", "hidden_size", "epochs", "learning_rate", "word_dropout")
    return [{"method": "routed"}, {field: paper[field] for field in fields}]
