"""Three small bundled tasks on distilgpt2.

    python run.py train --config=lamal_demo --workdir=runs/demo

On 2 CPU cores it takes 2 minutes after the download, and the average score is 100.
"""

from ml_collections import ConfigDict

from lamal_jax.tasks import DEMO
from lifelong_jax.config import read_preset


def get_config() -> ConfigDict:
    config = read_preset("lamal")
    config.tasks = tuple(DEMO)
    config.epochs = 2
    config.gamma = 0.4
    config.keep_samples = True
    return config
