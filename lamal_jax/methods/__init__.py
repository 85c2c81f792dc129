"""LAMAL and its baselines, one file each. `METHODS` has them by the name that `config.method` takes."""

from lamal_jax.learner import LamalMethod, with_replay
from lamal_jax.methods import adapters, agem, ewc, finetune, lamal, mas, mbpa, multitask, real_replay
from lifelong_jax.learner import Method

__all__ = ["METHODS", "LamalMethod", "with_replay"]

METHODS: dict[str, Method] = {
    "lamal": lamal.METHOD,
    "adapters": adapters.METHOD,
    "real_replay": real_replay.METHOD,
    "finetune": finetune.METHOD,
    "multitask": multitask.METHOD,
    "ewc": ewc.METHOD,
    "mas": mas.METHOD,
    "agem": agem.METHOD,
    "mbpa": mbpa.METHOD,
}
