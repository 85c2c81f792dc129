import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ml_collections import ConfigDict

from lifelong_jax import consolidation
from lifelong_jax.devices import Devices
from lifelong_jax.learner import Batch


@pytest.mark.parametrize("count", [1, 4])
def test_importance_is_measured_for_each_example(count):
    """The gradient of w.x is x. These rows add up to nothing, so a batch's gradient would show none."""
    rows = np.float32([[1, 2], [-3, 2], [2, -4], [0, 0]])  # The last is padding.
    devices, batches = Devices.first(count), [Batch(rows.reshape(count, -1, 2), examples=3)]
    for measure, expected in ((jnp.square, [14 / 3, 24 / 3]), (jnp.abs, [6 / 3, 8 / 3])):
        found = consolidation.importance(jnp.dot, measure, jnp.ones(2), batches, devices)
        np.testing.assert_allclose(found, expected, rtol=1e-6)


class PenaltyTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_the_anchor_is_the_previous_task_and_new_weights_are_free(self):
        anchor = consolidation.Anchor.at({"w": jnp.array([9.0])}, {"w": jnp.array([1.0])}, None)
        anchor = consolidation.Anchor.at({"w": jnp.array([1.0, 2.0])}, {"w": jnp.array([2.0, 5.0])}, anchor)
        config = ConfigDict({"penalty_strength": 10.0})
        penalty = self.variant(
            jax.value_and_grad(lambda now: consolidation.anchored_penalty(now, anchor, config))
        )
        value, grads = penalty({"w": jnp.array([3.0, 1.0, 7.0]), "new": jnp.array([7.0])})
        assert value == 10 / 2 * (3 * 2**2 + 5 * 1**2)
        chex.assert_trees_all_equal(grads, {"w": jnp.array([60.0, -50.0, 0.0]), "new": jnp.zeros(1)})
