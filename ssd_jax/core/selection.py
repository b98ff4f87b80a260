"""Picking the largest values without sorting. Ties go to the lowest index."""

import chex
import jax
import jax.numpy as jnp

Best = tuple[jax.Array, jax.Array]  # maxima, and their positions


def first_max(values: jax.Array, axis: int = -1) -> Best:
    """The maximum along an axis and its first position.

    Two plain reductions vectorise, where the paired reduction inside `argmax` does not.

    >>> [int(part) for part in first_max(jnp.array([1, 7, 7]))]
    [7, 1]
    """
    axis %= values.ndim
    best = values.max(axis, keepdims=True)
    positions = jax.lax.broadcasted_iota(jnp.int32, values.shape, axis)
    return best.squeeze(axis), jnp.where(values == best, positions, values.shape[axis] - 1).min(
        axis
    )


def largest(values: jax.Array, count: jax.Array | int) -> jax.Array:
    """Marks exactly the `count` largest of `[n]` floats. Unlike `top_k`, the count may be traced.

    >>> largest(jnp.array([1.0, 5.0, 1.0, -2.0]), 2).tolist()
    [True, True, False, False]
    """
    chex.assert_rank(values, 1)
    width = jnp.finfo(values.dtype).bits
    bits = jax.lax.bitcast_convert_type(values, f"uint{width}")
    sign = jnp.ones((), bits.dtype) << (width - 1)
    keys = jnp.where(bits >= sign, ~bits, bits | sign)  # integers in the floats' order

    # The cut is the largest key that `count` values reach, found a bit at a time from the top.
    def try_bit(place: jax.Array, cut: jax.Array) -> jax.Array:
        raised = cut | (sign >> place.astype(bits.dtype))
        return jnp.where(jnp.sum(keys >= raised) >= count, raised, cut)

    cut = jax.lax.fori_loop(0, width, try_bit, jnp.zeros_like(sign))
    above, tied = keys > cut, keys == cut
    return above | (tied & (jnp.cumsum(tied) <= count - above.sum()))
