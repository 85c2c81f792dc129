"""Our best settings for your own tasks: `routed`, which forgets next to nothing and keeps no rows.

    python run.py train --config=cl_lstm --config.tasks=FOLDER,FOLDER --workdir=runs/mine

On 2 CPU cores, a month of 1,400 intent rows takes 6 seconds, and Banking77's seven reach 94.5.
ATIS, SNIPS and Weather/Reminder take 3 minutes, and their slot F1 is 95.5.
"""

from ml_collections import ConfigDict

from cl_lstm_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method = "routed"
    config.exemplars = 0
    config.learn_held_out = True
    config.subwords = True
    config.constrained = True
    config.hidden_size = 128
    config.epochs = 4
    config.learning_rate = 0.01
    config.word_dropout = 0.0
    config.allow_forgetting = False
    return config
