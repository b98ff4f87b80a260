"""Finds the largest values of an array. Ties go to the lowest index."""

import functools

import chex
import jax
import jax.numpy as jnp

from ssd_jax.core.sharding import is_split, varying_like

Best = tuple[jax.Array, jax.Array]  # maxima, and their positions


def first_max(values: jax.Array, axis: int = -1) -> Best:
    """Returns the maximum along an axis, and the first index at which it occurs.

    This takes two plain reductions, which vectorise. The paired reduction inside `argmax` does not.

    >>> [int(part) for part in first_max(jnp.array([1, 7, 7]))]
    [7, 1]
    """
    axis %= values.ndim
    best = values.max(axis, keepdims=True)
    positions = jax.lax.broadcasted_iota(jnp.int32, values.shape, axis)
    first = jnp.where(values == best, positions, values.shape[axis] - 1).min(axis)
    return best.squeeze(axis), first


def top_k(values: jax.Array, count: int) -> Best:
    """Returns the `count` largest values along the last axis and their indices, largest first.

    XLA gathers a whole sharded batch on every device for `lax.top_k`, so such a batch is sorted.
    """
    if not is_split(values):
        best, indices = jax.lax.top_k(values, count)
        return best, indices
    indices = jnp.argsort(values, descending=True)[..., :count].astype(jnp.int32)
    return jnp.take_along_axis(values, indices, axis=-1), indices


def pick_columns(values: jax.Array, columns: jax.Array) -> jax.Array:
    """Returns `values[i, columns[i]]` for each row i, or NaN where that column does not exist.

    It uses a mask, which XLA fuses with the work around it. A gather's gradient would need a
    separate pass over the array.

    >>> pick_columns(jnp.array([[1.0, 2.0], [3.0, 4.0]]), jnp.array([1, 2])).tolist()
    [2.0, nan]
    """
    picked = jnp.where(columns[:, None] == jnp.arange(values.shape[1]), values, 0).sum(axis=1)
    return jnp.where(columns < values.shape[1], picked, jnp.nan)


def largest(values: jax.Array, count: jax.Array | int) -> jax.Array:
    """Marks exactly the `count` largest of `[n]` floats. Unlike `top_k`, the count may be traced.

    >>> largest(jnp.array([1.0, 5.0, 1.0, -2.0]), 2).tolist()
    [True, True, False, False]
    """
    chex.assert_rank(values, 1)
    width = jnp.finfo(values.dtype).bits
    bits = jax.lax.bitcast_convert_type(values, f"uint{width}")
    sign = jnp.ones((), bits.dtype) << (width - 1)
    keys = jnp.where(bits >= sign, ~bits, bits | sign)  # integers that sort as the floats do

    # A CPU is fastest with the fewest comparisons, and an accelerator with the fewest passes.
    by_bits, by_nibbles = (functools.partial(_cut, digit_bits=bits) for bits in (1, 4))
    cut = jax.lax.platform_dependent(keys, count, cpu=by_bits, default=by_nibbles)
    above, tied = keys > cut, keys == cut
    return above | (tied & (jnp.cumsum(tied) <= count - above.sum()))


def _cut(keys: jax.Array, count: jax.Array, digit_bits: int) -> jax.Array:
    """Returns the `count`-th largest of the unsigned keys, found `digit_bits` bits at a time."""
    digits = jnp.arange(1, 2**digit_bits, dtype=keys.dtype)
    shifts = jnp.arange(0, 8 * keys.dtype.itemsize, digit_bits, dtype=keys.dtype)

    def add_digit(cut: jax.Array, shift: jax.Array) -> tuple[jax.Array, None]:
        raised = cut | (digits << shift)
        reached = jnp.sum(keys >= raised[:, None], axis=1) >= count
        return jnp.where(reached, raised, cut).max(), None

    start = varying_like(jnp.zeros((), keys.dtype), keys, count)
    return jax.lax.scan(add_digit, start, shifts, reverse=True, unroll=digit_bits > 1)[0]
