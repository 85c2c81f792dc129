"""LAMAL as the commands see it."""

from lamal_jax import config, tasks
from lamal_jax.learner import LamalLearner
from lamal_jax.methods import METHODS
from lifelong_jax.learner import System

SYSTEM = System(
    defaults=config.defaults,
    check=config.check,
    methods=METHODS,
    load_task=tasks.load,
    read_inputs=tasks.read_inputs,
    as_input=tasks.as_input,
    learner=LamalLearner,
)
