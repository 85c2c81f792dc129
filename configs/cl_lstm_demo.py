"""CL-LSTM on three small bundled tasks. It needs no download.

    python run.py train --config=cl_lstm_demo --workdir=runs/cl_lstm_demo

On 2 CPU cores it takes 20 seconds, and slot F1 is 94.4.
"""

from ml_collections import ConfigDict

from cl_lstm_jax.config import defaults
from cl_lstm_jax.tasks import DEMO


def get_config() -> ConfigDict:
    config = defaults()
    config.tasks = DEMO
    config.exemplars = 20
    config.constrained = True
    config.epochs = 4
    config.min_epoch_examples = 1_000
    config.batch_size = 32
    return config
