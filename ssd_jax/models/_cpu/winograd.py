"""Winograd's 3×3 convolution (Lavin and Gray, 2016), for maps that keep their size.

Each tile of the map is transformed, multiplied by the transformed kernel, and transformed back.
A 4×4 tile then takes 36 products where the direct form takes 144, and all are matrix products.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.models._cpu.slices import taps_along

_POINTS = (0, 1, -1, 0.5, -2)  # interpolation points, with less rounding error than the usual ±2
_STRIP = 2**21  # the number of values that are transformed at a time, to stay in the cache


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Returns the convolution `[B, H, W, K]` of `[B, H, W, C]` with a `[3, 3, C, K]` kernel."""
    tile = _tile_size(x)
    to_output, of_kernel, of_input = _matrices(tile)
    inputs = _of_tiles(of_input, _pad(x, 1, tile, tile), tile)
    weights = _of_kernel(of_kernel, kernel.reshape(9, *kernel.shape[2:]))
    rows, columns = (math.ceil(cells / tile) for cells in x.shape[1:3])
    y = (inputs @ weights).reshape(tile + 2, tile + 2, len(x), rows, columns, -1)
    by_column = [y[:, column] for column in range(tile + 2)]
    y = _combine(to_output.T, by_column, 4)  # [6, B, rows, columns, 4, K]
    y = _combine(to_output.T, list(y), 2)  # [B, rows, 4, columns, 4, K]
    return y.reshape(len(x), rows * tile, columns * tile, -1)[:, : x.shape[1], : x.shape[2]]


def kernel_gradient(x: jax.Array, gradient: jax.Array) -> jax.Array:
    """Returns the kernel's `[3, 3, C, K]` gradient, from the input and the output's gradient."""
    tile = _tile_size(x)
    to_output, of_kernel, of_input = _matrices(tile)
    rows = tile * math.ceil(x.shape[1] / (tile * math.ceil(x.size / _STRIP)))
    x, gradient = _pad(x, 1, rows, tile), _pad(gradient, 0, rows, tile)

    def add_strip(strip: int, total: jax.Array) -> jax.Array:
        inputs = jax.lax.dynamic_slice_in_dim(x, strip * rows, rows + 2, axis=1)
        outputs = jax.lax.dynamic_slice_in_dim(gradient, strip * rows, rows, axis=1)
        return total + _of_tiles(of_input, inputs, tile).mT @ _of_tiles(to_output, outputs, tile)

    channels = x.shape[3], gradient.shape[3]
    zeros = jnp.zeros(((tile + 2) ** 2, *channels), x.dtype)
    products = jax.lax.fori_loop(0, gradient.shape[1] // rows, add_strip, zeros)
    return _of_kernel(of_kernel.T, products).reshape(3, 3, *channels)


def _tile_size(x: jax.Array) -> int:
    """Returns the side of a tile: 4 for a map with many cells, and otherwise 2.

    Tiles of 4 make the transformed kernel four times as large, which few cells do not repay.
    """
    return 4 if math.prod(x.shape[:3]) >= 2 * x.shape[3] else 2


def _matrices(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the transforms of the output, the kernel and the input: the paper's A, G and Bᵀ.

    The last row of each evaluates a polynomial at infinity.
    """
    output, kernel, square = (
        np.vstack([np.vander(_POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])
        for terms in (tile, 3, tile + 2)
    )
    return output, kernel, np.linalg.inv(square).T


def _pad(x: jax.Array, halo: int, rows: int, columns: int) -> jax.Array:
    """Pads a map with zeros to multiples of `rows` and `columns`, and by `halo` on every side."""
    margins = (halo, halo + -x.shape[1] % rows), (halo, halo + -x.shape[2] % columns)
    return jnp.pad(x, ((0, 0), *margins, (0, 0)))


def _of_tiles(matrix: np.ndarray, x: jax.Array, stride: int) -> jax.Array:
    """Applies a matrix to the rows and columns of each tile, and returns `[size², tiles, C]`."""
    x = jax.lax.optimization_barrier(x)
    x = _combine(matrix, taps_along(x, 2, matrix.shape[1], stride), 0)
    x = _combine(matrix, taps_along(x, 2, matrix.shape[1], stride), 0)
    return x.reshape(len(matrix) ** 2, -1, x.shape[-1])


def _combine(matrix: np.ndarray, parts: list[jax.Array], axis: int) -> jax.Array:
    """Returns a weighted sum of the parts for each row of the matrix, stacked along a new axis."""
    others = [other for other in range(parts[0].ndim + 1) if other != axis]
    terms = (
        np.expand_dims(column, others).astype(part.dtype) * jnp.expand_dims(part, axis)
        for column, part in zip(matrix.T, parts, strict=True)
    )
    return jax.lax.optimization_barrier(functools.reduce(jnp.add, terms))


def _of_kernel(matrix: np.ndarray, kernel: jax.Array) -> jax.Array:
    """Applies a matrix to the rows and the columns of a `[size², C, K]` kernel."""
    return jnp.tensordot(np.kron(matrix, matrix).astype(kernel.dtype), kernel, 1)
