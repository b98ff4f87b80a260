"""Max pooling as a maximum of slices, many times faster than `reduce_window`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.models._cpu.taps import taps


def max_of_slices(x: jax.Array, size: int, stride: int, padding: int = 0) -> jax.Array:
    """Pools `[B, H, W, C]` over square windows."""
    if padding:
        margins = (0, 0), (padding, padding), (padding, padding), (0, 0)
        x = jnp.pad(x, margins, constant_values=-jnp.inf)
    return _max_of_taps(x, size, stride)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_of_taps(x: jax.Array, size: int, stride: int) -> jax.Array:
    return functools.reduce(jnp.maximum, taps(x, size, stride))


def _forward(x: jax.Array, size: int, stride: int) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """Keeps a byte a window, the place of its first maximum, instead of the whole input."""
    best = _max_of_taps(x, size, stride)
    place = jnp.zeros_like(best, jnp.int8)
    for index, tap in reversed(list(enumerate(taps(x, size, stride)))):
        place = jnp.where(tap == best, index, place)
    return best, (place, x[..., :0])


def _backward(
    size: int, stride: int, saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array]:
    """Gives each stride × stride block of the input the gradients of the windows that reach it."""
    place, empty = saved
    blocks, reach = [-(-side // stride) for side in empty.shape[1:3]], -(-size // stride)
    window = np.arange(size**2, dtype=np.int8).reshape(size, size)
    places = np.pad(window, (0, -size % stride), constant_values=-1).reshape((reach, stride) * 2)
    parts = []
    for down, across in np.ndindex(reach, reach):
        below, right = np.subtract(blocks, gradient.shape[1:3]) - (down, across)
        margins = (0, 0), (down, below), (across, right), (0, 0)
        winner, share = (jnp.pad(x, margins)[:, :, None, :, None] for x in (place, gradient))
        parts.append(jnp.where(winner == places[down, :, across][:, None, :, None], share, 0))
    total = functools.reduce(jnp.add, parts)
    total = total.reshape(len(total), blocks[0] * stride, blocks[1] * stride, -1)
    return (total[:, : empty.shape[1], : empty.shape[2]],)


_max_of_taps.defvjp(_forward, _backward)
