"""A JAX function long enough for XLA to run it as a command buffer."""

import jax
import jax.numpy as jnp


def make():
    @jax.jit
    def chain(x):
        for _ in range(12):
            x = jnp.sin(x - x.mean(axis=0))
            x = x / (1 + jnp.abs(x).sum(axis=1, keepdims=True)) * 64
        return x

    x = jnp.linspace(0, 1, 256 * 256).reshape(256, 256) ** 2
    return lambda: chain(x)[0, :4].tolist()
