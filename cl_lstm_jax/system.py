"""CL-LSTM as the commands see it."""

from cl_lstm_jax import config, migrations, tasks
from cl_lstm_jax.learner import TaggerLearner
from cl_lstm_jax.methods import METHODS
from lifelong_jax.learner import System

SYSTEM = System(
    defaults=config.defaults,
    check=config.check,
    methods=METHODS,
    load_task=tasks.load,
    read_inputs=tasks.read_inputs,
    as_input=tasks.as_input,
    default_learner=TaggerLearner,
    from_version_1=migrations.from_version_1,
    earlier_settings=config.EARLIER_SETTINGS,
)
