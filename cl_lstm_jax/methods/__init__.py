"""CL-LSTM, its baselines and `routed`, one file each. `METHODS` has them by `config.method`'s names.

Unless its file says otherwise, a method also replays `config.exemplars` rows of each earlier task.
"""

from cl_lstm_jax.methods import agem, cl_lstm, ewc, finetune, joint, lwf, routed
from lifelong_jax.learner import Method

METHODS: dict[str, Method] = {
    "cl_lstm": cl_lstm.METHOD,
    "cl_lstm_minus": cl_lstm.MINUS,
    "cl_lstm_plus": cl_lstm.PLUS,
    "cl_lstm_ewc": ewc.WITH_MODULES,
    "finetune": finetune.METHOD,
    "joint": joint.METHOD,
    "lwf": lwf.METHOD,
    "ewc": ewc.METHOD,
    "agem": agem.METHOD,
    "routed": routed.METHOD,
}
