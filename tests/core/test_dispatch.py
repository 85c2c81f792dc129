import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ml_collections import ConfigDict

from lifelong_jax.devices import Devices
from lifelong_jax.learner import Batch, Lesson
from lifelong_jax.state import State
from lifelong_jax.step import AXIS
from lifelong_jax.training.trainer import Trainer


@pytest.mark.parametrize(("size", "shard"), [(1, False), (3, False), (3, True)])
def test_batches_are_taken_in_order_however_many_share_a_dispatch(size, shard):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(9, size=(2, length)) for length in rng.choice([1, 2], 390, p=[0.8, 0.2])]

    def step(state, batch, constants):
        value = (3 * state.params["w"] + jax.lax.psum(batch.sum(), AXIS)) % constants
        return state._replace(params={"w": value}, step=state.step + 1), {"loss": jnp.float32(value[0])}

    batches, logged = [Batch(array, 1) for array in arrays], []
    lesson = Lesson(step, lambda params: (), lambda epoch: batches, np.int32(1009), batches_per_dispatch=size)
    config, start = (
        ConfigDict({"epochs": 1, "shard_weights": shard}),
        State({"params": {"w": np.zeros(2, np.int32)}}),
    )
    trainer = Trainer(lesson, start, config, Devices.first(2), "task", lambda *line: logged.append(line[3]))
    dispatches = len(list(trainer.run(lambda epoch: None)))

    values = [0]
    for array in arrays:
        values.append((3 * values[-1] + array.sum()) % 1009)
    assert (trainer.params["w"].tolist(), trainer.updates) == ([values[-1]] * 2, 390)
    assert [line["loss"] for line in logged] == pytest.approx(
        [np.mean(values[at : at + 8]) for at in range(1, 391, 8)]
    )
    assert (dispatches == 390) if size == 1 else (dispatches < 300)
