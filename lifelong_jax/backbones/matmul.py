"""Matrix products, in the forms that XLA's fast CPU routines take. Axes: S positions, I inputs, O outputs."""

import functools

import jax
import jax.numpy as jnp


def precision_of(operand: jax.Array) -> jax.lax.Precision:
    """By default, an accelerator rounds float32 operands to TF32 or bfloat16."""
    return jax.lax.Precision.HIGHEST if operand.dtype == jnp.float32 else jax.lax.Precision.DEFAULT


def contract(spec: str, left: jax.Array, right: jax.Array) -> jax.Array:
    """An einsum into float32. On a CPU, bfloat16 operands are fast only with such a result."""
    return jnp.einsum(spec, left, right, precision=precision_of(left), preferred_element_type=jnp.float32)


def kernel_gradient(x_SI: jax.Array, dy_SO: jax.Array) -> jax.Array:
    """The gradient of a dense layer's kernel, from its input and its output's gradient."""
    plain = functools.partial(contract, "si,so->io")

    def on_cpu(x_SI: jax.Array, dy_SO: jax.Array) -> jax.Array:
        """Left alone, XLA folds neighbouring transposes into the product, which halves its speed."""
        if x_SI.dtype == jnp.float32:
            return plain(*jax.lax.optimization_barrier((x_SI, dy_SO)))
        # The bfloat16 routine needs its left operand transposed in memory, which flattening ensures.
        flat, dy_SO = jax.lax.optimization_barrier((x_SI.T.ravel(), dy_SO))
        return contract("is,so->io", flat.reshape(x_SI.T.shape), dy_SO)

    return jax.lax.platform_dependent(x_SI, dy_SO, cpu=on_cpu, default=plain)


@jax.custom_vjp
def matmul(x_SI: jax.Array, kernel_IO: jax.Array) -> jax.Array:
    """A dense layer's product, in the dtype of `x_SI` and into float32, with a fast backward pass."""
    return _forward(x_SI, kernel_IO)[0]


def _forward(x_SI: jax.Array, kernel_IO: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    cast_IO = kernel_IO.astype(x_SI.dtype)
    return contract("si,io->so", x_SI, cast_IO), (x_SI, cast_IO)


def _backward(saved: tuple[jax.Array, jax.Array], dy_SO: jax.Array) -> tuple[jax.Array, jax.Array]:
    x_SI, cast_IO = saved
    dy_SO = dy_SO.astype(x_SI.dtype)
    return contract("so,io->si", dy_SO, cast_IO).astype(x_SI.dtype), kernel_gradient(x_SI, dy_SO)


matmul.defvjp(_forward, _backward)
