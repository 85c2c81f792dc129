import pytest

from lamal_jax.config import defaults
from lamal_jax.model import initial_state
from lamal_jax.system import SYSTEM
from lifelong_jax.config import override
from lifelong_jax.devices import Devices
from lifelong_jax.learner import Stage
from lifelong_jax.task import Task


@pytest.fixture(scope="session")
def prepared(tiny_gpt2):
    """Gives a learner, its state ready to train on the rows, and the stage."""
    initial = initial_state(tiny_gpt2)

    def prepare(rows, devices=1, **settings):
        plain = {"model": tiny_gpt2, "dropout": 0, "precision": "float32", "epochs": 1}
        learner = SYSTEM.learner(override(defaults(), plain | settings), Devices.first(devices))
        stage = Stage(0, [Task("task", "task", rows)], seed=0)
        return learner, learner.prepare(initial, stage), stage

    return prepare
