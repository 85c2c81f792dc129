"""CL-LSTM (Guo et al. 2020): each task adds a module to the cell, and the earlier modules are frozen."""

from dataclasses import replace
from functools import partial

from cl_lstm_jax.learner import TaggerLearner
from cl_lstm_jax.network import model
from lifelong_jax.freezing import freeze
from lifelong_jax.learner import Method, Stage
from lifelong_jax.state import State


def add_module(learner: TaggerLearner, state: State, stage: Stage, sharing: str) -> State:
    """Gives the cell one module for each stage, linked as `sharing` says, and freezes all but the newest."""
    shape = replace(state[model.Shape], modules=stage.index + 1, sharing=sharing)
    earlier = {f"module_{module}" for module in range(stage.index)}
    state = model.reshaped(state.with_records(shape), stage)
    return freeze(state, f"module-{stage.index}", lambda path: not earlier.isdisjoint(path.split("/")))


METHOD = Method(prepare=partial(add_module, sharing="shared"))
MINUS = Method(prepare=partial(add_module, sharing="none"))  # CL-LSTM⁻: no links between modules.
PLUS = Method(prepare=partial(add_module, sharing="pairs"))  # CL-LSTM⁺: links for each pair of them.
