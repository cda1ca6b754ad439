"""Small JAX programs with known NaNs and with none. The argument names one."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas
from jax.experimental.pallas import triton

# Tests share the device.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def eager():
    x = jnp.ones((4, 8))
    print(jnp.log(x).sum())
    x = x.at[2, 5].set(-1)
    logarithm = jnp.log(x)  # @log
    print((logarithm * 2).sum())


def jitted():
    def loss(weights, x, mask):
        hidden = jax.lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, weights)[0]
        scores = jnp.exp(jnp.where(jnp.tri(64, dtype=bool), hidden, -jnp.inf))
        total = (scores * hidden * mask).sum(1)
        mean = total / mask.sum(1)  # @mean
        return mean.sum()

    @jax.jit
    def step(weights, x, mask):
        value, gradient = jax.value_and_grad(loss)(weights, x, mask)
        return weights - 0.01 * gradient, value

    weights, mask = jnp.full((3, 64, 64), 0.01), np.ones((64, 64), np.float32)
    for number in range(6):
        mask[9] = number != 4 or "clean" in sys.argv
        weights, value = step(weights, jnp.ones((64, 64)), mask)
        print(number, f"{value:.3f}")


def reused():
    @jax.jit
    def spreads(x, y):
        first = jax.lax.optimization_barrier(jnp.std(x, axis=1))
        second = jax.lax.optimization_barrier(jnp.std(y, axis=1))  # @second
        return first + second

    print(spreads(jnp.ones((4, 8)), jnp.ones((4, 8)).at[2].set(jnp.inf)))


def kernel():
    def roots(source, target):
        root = jnp.sqrt(source[...])
        target[...] = root + 1

    x, block = jnp.arange(1024.0).at[700].set(-1), pallas.BlockSpec((128,), lambda index: index)
    options = {"grid": 8, "in_specs": [block], "out_specs": block, "compiler_params": triton.CompilerParams()}
    result = pallas.pallas_call(roots, jax.ShapeDtypeStruct(x.shape, x.dtype), **options)(x)  # @pallas
    print(result[699:702])


globals()[sys.argv[1]]()
