"""LAMAL as the commands see it."""

from ml_collections import ConfigDict

from lamal_jax import config, tasks
from lamal_jax.learner import LamalLearner
from lamal_jax.mbpa.learner import MbpaLearner
from lamal_jax.methods import METHODS
from lifelong_jax.devices import Devices
from lifelong_jax.learner import Learner, System


def _learner(settings: ConfigDict, devices: Devices) -> Learner:
    return (MbpaLearner if settings.method == "mbpa" else LamalLearner)(settings, devices)


SYSTEM = System(
    defaults=config.defaults,
    check=config.check,
    methods=METHODS,
    load_task=tasks.load,
    read_inputs=tasks.read_inputs,
    as_input=tasks.as_input,
    learner=_learner,
    later_fields=config.later_fields,
    memory_advice=config.memory_advice,
)
