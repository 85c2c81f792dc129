"""LAMAL as the commands see it."""

from lamal_jax import config, migrations, tasks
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
    default_learner=LamalLearner,
    from_version_1=migrations.from_version_1,
    earlier_settings=config.EARLIER_SETTINGS,
)
