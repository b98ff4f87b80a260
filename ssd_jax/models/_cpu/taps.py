"""A sliding window as slices, which the CPU forms of convolution and pooling are made of."""

import jax


def taps(x: jax.Array, size: int, stride: int) -> list[jax.Array]:
    """What each place of a square window sees as it slides over `[B, H, W, C]`, row by row.

    >>> x = jax.numpy.arange(6).reshape(1, 2, 3, 1)
    >>> [tap.ravel().tolist() for tap in taps(x, size=2, stride=1)]
    [[0, 1], [1, 2], [3, 4], [4, 5]]
    """
    rows = taps_along(x, 1, size, stride)
    return [tap for row in rows for tap in taps_along(row, 2, size, stride)]


def taps_along(
    x: jax.Array, axis: int, size: int, stride: int, dilation: int = 1
) -> list[jax.Array]:
    """The same for a window that slides along one axis."""
    length = x.shape[axis] - (size - 1) * dilation
    starts = range(0, size * dilation, dilation)
    return [jax.lax.slice_in_dim(x, start, start + length, stride, axis) for start in starts]
