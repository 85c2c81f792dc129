"""`routed`: one frozen tagger for each task, and a router that chooses among them from the words alone.

arrays: "experts" and "router" hold one entry for each task, by its number.
facts:  "experts" lists each expert's facts, and "routes" each task's name.
"""

from typing import TYPE_CHECKING

from cl_lstm_jax import model, router
from lifelong_jax.learner import Stage, State

if TYPE_CHECKING:
    from cl_lstm_jax.learner import TaggerLearner


OWN_ARRAYS = ("params", "experts", "router")  # No training step reads these as constants.


def is_routed(state: State) -> bool:
    return "router" in state.arrays


def expert(state: State, number: int) -> State:
    """A task's tagger: the frozen one, or the one in training."""
    frozen = state.facts.get("experts", [])
    return (
        State({"params": state.arrays["experts"][str(number)]}, frozen[number])
        if number < len(frozen)
        else state
    )


def start_expert(learner: TaggerLearner, state: State, stage: Stage) -> State:
    rows = learner.training_rows(stage)
    counts = state.arrays.get("router", {}) | {str(stage.index): router.count(rows)}
    return state.with_arrays(router=counts).with_facts(routes=[*state.facts.get("routes", []), stage.name])


def freeze_expert(learner: TaggerLearner, state: State, stage: Stage) -> State:
    """Puts the trained tagger away, and leaves an untrained one for the next task."""
    blank = model.untrained(learner.config)
    experts = state.arrays.get("experts", {}) | {str(stage.index): state.params}
    facts = [*state.facts.get("experts", []), {name: state.facts[name] for name in blank.facts}]
    return state.with_arrays(experts=experts, **blank.arrays).with_facts(experts=facts, **blank.facts)
