"""Runs a lesson's step as the trainer does, and measures the most that it could reach."""

from collections.abc import Callable, Iterable

import jax

from benchmarks.works import ON_GPU, median_rate
from lifelong_jax.devices import Devices
from lifelong_jax.learner import Batch, Lesson
from lifelong_jax.state import Tree
from lifelong_jax.training.dispatch import Dispatcher
from lifelong_jax.training.sharding import StateSharding


def stepper(lesson: Lesson, params: Tree, devices: Devices) -> Callable[[Iterable[Batch]], int]:
    """A function that trains on some batches to the end, and counts their examples."""
    sharding = StateSharding(devices, shard=False)
    state = sharding.start(params, lesson.init_optimizer)
    dispatcher = Dispatcher(lesson, sharding, state)

    def run(batches: Iterable[Batch]) -> int:
        nonlocal state
        count = 0
        for group in dispatcher.groups(batches):
            state, metrics = dispatcher.run(state, group)
            count += sum(batch.examples for batch in group)
        metrics["loss"].block_until_ready()
        return count

    return run


def product_rate() -> float:
    """Operations per second in a large matrix product."""
    size, dtype = (8192, "bfloat16") if ON_GPU else (2048, "float32")
    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)

    def products() -> int:
        return len(jax.block_until_ready([matrix @ matrix for _ in range(4)])) * 2 * size**3

    return median_rate([products] * 5)
