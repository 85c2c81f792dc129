import jax.numpy as jnp
import numpy as np

from lifelong_jax.training.dropout import dropout


def test_masks_have_the_rate_keep_the_mean_and_are_independent():
    draws = [dropout(jnp.ones(100_000), 0.2, jnp.uint32(seed), site) for seed in (0, 1) for site in (0, 1)]
    np.testing.assert_allclose(np.mean(np.equal(draws, 0), axis=1), 0.2, atol=0.005)
    np.testing.assert_allclose(np.mean(draws, axis=1), 1, atol=0.006)
    np.testing.assert_allclose(np.corrcoef([*draws, np.roll(draws[0], 1)]), np.eye(5), atol=0.015)
