import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lifelong_jax.backbones.matmul import matmul


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("positions", [1, 5, 256])
def test_a_product_and_its_gradients_equal_numpys(dtype, positions):
    rng = np.random.default_rng(0)
    # Small whole numbers, whose sums here are exact in either precision.
    shapes = (positions, 192), (192, 128), (positions, 128)
    x, kernel, dy = (rng.integers(-1, 2, shape).astype(np.float32) for shape in shapes)

    @jax.jit
    def both(x, kernel, dy):
        y, backward = jax.vjp(matmul, x.astype(dtype), kernel)
        return y, *backward(dy)

    for found, expected in zip(both(x, kernel, dy), (x @ kernel, dy @ kernel.T, x.T @ dy), strict=True):
        np.testing.assert_array_equal(np.float32(found), expected)
