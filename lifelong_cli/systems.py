"""The two systems by name, each imported only when it is used."""

from lifelong_jax.errors import unknown
from lifelong_jax.learner import System


def find_system(name: str) -> System:
    if name == "lamal":
        from lamal_jax.system import SYSTEM
    elif name == "cl_lstm":
        from cl_lstm_jax.system import SYSTEM
    else:
        raise unknown("system", name, ("lamal", "cl_lstm"))
    return SYSTEM
