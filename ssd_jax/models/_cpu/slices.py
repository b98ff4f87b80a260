"""Max pooling and depthwise convolution, computed from shifted slices of the input.

A tap is the slice of the input that one position of a sliding window reads. On a CPU, XLA combines
taps many times faster than it runs `reduce_window` or a grouped convolution.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

Pair = tuple[jax.Array, jax.Array]


def taps(x: jax.Array, size: int, stride: int) -> list[jax.Array]:
    """Returns the slice of `[B, H, W, C]` that each position of a square window reads, row by row.

    >>> x = jax.numpy.arange(6).reshape(1, 2, 3, 1)
    >>> [tap.ravel().tolist() for tap in taps(x, size=2, stride=1)]
    [[0, 1], [1, 2], [3, 4], [4, 5]]
    """
    rows = taps_along(x, 1, size, stride)
    return [tap for row in rows for tap in taps_along(row, 2, size, stride)]


def taps_along(
    x: jax.Array, axis: int, size: int, stride: int, dilation: int = 1
) -> list[jax.Array]:
    """Returns the slice that each position of a window reads as it slides along one axis."""
    length = x.shape[axis] - (size - 1) * dilation
    starts = range(0, size * dilation, dilation)
    return [jax.lax.slice_in_dim(x, start, start + length, stride, axis) for start in starts]


def max_of_slices(x: jax.Array, size: int, stride: int, padding: int = 0) -> jax.Array:
    """Returns the max pooling of `[B, H, W, C]` over square windows."""
    if padding:
        margins = (0, 0), (padding, padding), (padding, padding), (0, 0)
        x = jnp.pad(x, margins, constant_values=-jnp.inf)
    return _max_of_taps(x, size, stride)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_of_taps(x: jax.Array, size: int, stride: int) -> jax.Array:
    return functools.reduce(jnp.maximum, taps(x, size, stride))


def _pool_forward(x: jax.Array, size: int, stride: int) -> tuple[jax.Array, Pair]:
    """Returns the pooled map, and saves only the position of each window's first maximum."""
    best = _max_of_taps(x, size, stride)
    place = jnp.zeros_like(best, jnp.int8)
    for index, tap in reversed(list(enumerate(taps(x, size, stride)))):
        place = jnp.where(tap == best, index, place)
    return best, (place, x[..., :0])


def _pool_backward(size: int, stride: int, saved: Pair, gradient: jax.Array) -> tuple[jax.Array]:
    """Returns the input's gradient, in which each window's gradient goes to its first maximum.

    It is built in blocks of stride × stride cells, from all the windows that reach each block.
    """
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


_max_of_taps.defvjp(_pool_forward, _pool_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def shift_and_add(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Returns the depthwise convolution of `[B, H, W, C]` with a `[size, size, 1, C]` kernel.

    The size is odd, and the input is padded by `size // 2` on each side.
    """
    return _filter(_pad_for(x, kernel), kernel, stride)


def _depthwise_forward(x: jax.Array, kernel: jax.Array, stride: int) -> tuple[jax.Array, Pair]:
    padded = _pad_for(x, kernel)
    # Without the barrier, XLA would filter once more for the gradient of the next activation.
    return jax.lax.optimization_barrier(_filter(padded, kernel, stride)), (padded, kernel)


def _depthwise_backward(stride: int, saved: Pair, gradient: jax.Array) -> Pair:
    """Returns the gradients of the input and the kernel.

    This is several times faster than automatic differentiation, which pads and reduces a whole
    feature map for each tap.
    """
    padded, kernel = saved
    size, half = len(kernel), len(kernel) // 2
    gaps = [(half, half + (cells - size) % stride, stride - 1) for cells in padded.shape[1:3]]
    spread = _pad(gradient, gaps)
    down, across = (slice(half, cells - half, stride) for cells in spread.shape[1:3])
    gradient = spread[:, down, across]

    # Adding a few bands of rows while multiplying leaves less to write, and then to reduce.
    count = max(count for count in range(1, 11) if gradient.shape[1] % count == 0)
    rows = gradient.shape[1] // count
    bands = [slice(band * rows, (band + 1) * rows) for band in range(count)]
    sums = [
        sum(tap[:, band] * gradient[:, band] for band in bands)
        for tap in taps(padded, size, stride)
    ]
    by_weight = jnp.stack(sums).sum(axis=(1, 2, 3))
    return _filter(spread, kernel[::-1, ::-1], 1), by_weight.reshape(kernel.shape)


def _pad_for(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _pad(x, [(len(kernel) // 2, len(kernel) // 2, 0)] * 2)


def _pad(x: jax.Array, margins: list[tuple[int, int, int]]) -> jax.Array:
    """Pads the rows and columns with zeros, by (before, after, between) for each of the two.

    Without the barrier, XLA would recompute the padding and the previous layer for every tap.
    """
    padded = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    return jax.lax.optimization_barrier(padded)


def _filter(padded: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Returns the sum of the padded input's taps, each multiplied by its weights in the kernel."""
    size = len(kernel)
    pairs = zip(taps(padded, size, stride), kernel.reshape(size**2, -1), strict=True)
    return functools.reduce(jnp.add, [tap * weight for tap, weight in pairs])


shift_and_add.defvjp(_depthwise_forward, _depthwise_backward)
