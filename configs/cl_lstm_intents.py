"""The `cl_lstm` preset on an assistant whose intents arrive month by month, scored with no task given.

    python run.py train --config=cl_lstm_intents:banking77 --workdir=runs/banking77
    python run.py train --config=cl_lstm_intents:clinc150 --workdir=runs/clinc150

On 2 CPU cores, Banking77's 7 tasks take 44 seconds and reach 94.5; CLINC150's 15 take 61 and reach 96.1.
"""

from ml_collections import ConfigDict

from lifelong_jax.config import read_preset

MONTHS = {"banking77": 7, "clinc150": 15}
VARIANTS = tuple(MONTHS)


def get_config(variant: str = "banking77") -> ConfigDict:
    config, months = read_preset("cl_lstm"), MONTHS[variant]
    config.tasks = tuple(f"{variant}?part={month}/{months}" for month in range(1, months + 1))
    return config
