"""A dense layer's product. Axes: S positions, I inputs, O outputs.

Left alone, XLA folds neighbouring transposes into a kernel's gradient, in a form that its fast CPU
routine does not take.
"""

import jax
import jax.numpy as jnp


def kernel_gradient(x_SI: jax.Array, dy_SO: jax.Array) -> jax.Array:
    """In float32."""
    operands = jax.lax.platform_dependent((x_SI, dy_SO), cpu=jax.lax.optimization_barrier, default=tuple)
    return jnp.einsum("si,so->io", *operands, preferred_element_type=jnp.float32)


@jax.custom_vjp
def product(x_SI: jax.Array, kernel_IO: jax.Array) -> jax.Array:
    """In the precision of `x_SI`."""
    return _forward(x_SI, kernel_IO)[0]


def _forward(x_SI: jax.Array, kernel_IO: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    cast_IO = kernel_IO.astype(x_SI.dtype)
    return x_SI @ cast_IO, (x_SI, cast_IO)


def _backward(saved: tuple[jax.Array, jax.Array], dy_SO: jax.Array) -> tuple[jax.Array, jax.Array]:
    x_SI, cast_IO = saved
    return jnp.einsum("so,io->si", dy_SO, cast_IO), kernel_gradient(x_SI, dy_SO)


product.defvjp(_forward, _backward)
