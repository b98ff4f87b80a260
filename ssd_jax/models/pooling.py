"""Max pooling. On a CPU it is a maximum of slices, many times faster than `reduce_window`."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx

from ssd_jax.models.taps import taps


def max_pool(x: jax.Array, stride: int) -> jax.Array:
    """3×3 max pooling of `[B, H, W, C]`, padded by one cell."""
    padding = (1, 1), (1, 1)

    def on_cpu(x: jax.Array) -> jax.Array:
        return _max_of_taps(
            jnp.pad(x, ((0, 0), *padding, (0, 0)), constant_values=-jnp.inf), 3, stride
        )

    def plain(x: jax.Array) -> jax.Array:
        return nnx.max_pool(x, window_shape=(3, 3), strides=(stride, stride), padding=padding)

    return jax.lax.platform_dependent(x, cpu=on_cpu, default=plain)


def halve(x: jax.Array, *, round_up: bool = False) -> jax.Array:
    """2×2 max pooling of `[B, H, W, C]`."""
    if round_up:
        padding = (0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)
        x = jnp.pad(x, padding, constant_values=-jnp.inf)
    rows, columns = x.shape[1] // 2, x.shape[2] // 2

    def plain(x: jax.Array) -> jax.Array:
        return x.reshape(len(x), rows, 2, columns, 2, x.shape[3]).max(axis=(2, 4))

    on_cpu = functools.partial(_max_of_taps, size=2, stride=2)
    return jax.lax.platform_dependent(x[:, : 2 * rows, : 2 * columns], cpu=on_cpu, default=plain)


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
    """Builds each of the stride² interleaved grids of the input apart, and weaves them together."""
    place, empty = saved
    cells = [-(-side // stride) for side in empty.shape[1:3]]
    grids: list[list[jax.Array]] = [[] for _ in range(stride**2)]
    for index in range(size**2):
        shifts, (row, column) = zip(
            *(divmod(at, stride) for at in divmod(index, size)), strict=True
        )
        margins = [
            (s, n - s - m) for s, n, m in zip(shifts, cells, gradient.shape[1:3], strict=True)
        ]
        won = jnp.where(place == index, gradient, 0)
        grids[row * stride + column].append(jnp.pad(won, ((0, 0), *margins, (0, 0))))
    sums = [functools.reduce(jnp.add, parts) for parts in grids]
    woven = jnp.stack(sums).reshape(stride, stride, *sums[0].shape).transpose(2, 3, 0, 4, 1, 5)
    woven = woven.reshape(len(woven), cells[0] * stride, cells[1] * stride, -1)
    return (woven[:, : empty.shape[1], : empty.shape[2]],)


_max_of_taps.defvjp(_forward, _backward)
