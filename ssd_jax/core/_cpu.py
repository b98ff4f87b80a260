"""The forms that the method takes on a CPU. Each equals the plain form that accelerators run.

A loop or a branch that depends on the data is cheap on a CPU, and would stall an accelerator.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from ssd_jax.core.selection import Best

FEW_PRIORS = 1024  # a trained detector seldom has more with a score above 0.01

Result = TypeVar("Result")


def one_by_one_on_cpu(function: Callable[..., Result]) -> Callable[..., Result]:
    """The same function of arrays, except that on a CPU `vmap` runs it an image at a time.

    One image's intermediate arrays stay in the cache. A whole batch's are mapped afresh by the
    operating system at every call, which takes longer than the arithmetic.

    >>> jax.vmap(one_by_one_on_cpu(lambda row: row.sum()))(jnp.ones((2, 3))).tolist()
    [3.0, 3.0]
    """

    @jax.custom_jvp  # `sequential_vmap` has no gradient
    def wrapped(*arrays: Any) -> Result:
        on_cpu = jax.custom_batching.sequential_vmap(function)
        return jax.lax.platform_dependent(*arrays, cpu=on_cpu, default=function)

    wrapped.defjvp(functools.partial(jax.jvp, function))
    return wrapped


def gather_columns(values: jax.Array, columns: jax.Array) -> jax.Array:
    """`pick_columns`, reading one value a row."""
    return jnp.take_along_axis(values, columns[:, None], axis=1)[:, 0]


def sparse_candidates(scores: jax.Array, count: int) -> Best:
    """The values and rows that `top_k` finds in each column of `[P, C]` scores, in any order.

    Nearly all scores are minus infinity. If the rest fit, they are copied and nothing is sorted.
    """
    (size, classes), columns = scores.shape, jnp.arange(scores.shape[1])
    live, few = scores.max(axis=1) > -jnp.inf, min(FEW_PRIORS, size)
    rows = jnp.nonzero(live, size=few)[0].astype(jnp.int32)
    found = (scores[rows] > -jnp.inf) & (jnp.arange(few)[:, None] < live.sum())
    ranks = jnp.cumsum(found, axis=0, dtype=jnp.int32)

    def copy() -> jax.Array:
        slots, empty = (
            jnp.where(found, ranks - 1, count),
            jnp.full((classes, count), size, jnp.int32),
        )
        return empty.at[columns, slots].set(rows[:, None], mode="drop")

    fixed = jax.lax.stop_gradient(scores)
    fits = (live.sum() <= few) & (ranks[-1].max() <= count)
    places = jax.lax.cond(fits, copy, lambda: jax.lax.top_k(fixed.T, count)[1])
    return scores.at[places, columns[:, None]].get(mode="fill", fill_value=-jnp.inf), places % size
