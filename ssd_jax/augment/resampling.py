"""Reading a window of an image at a new size."""

import functools

import chex
import jax
import jax.numpy as jnp

from ssd_jax.augment._tpu import interpolate_by_product


def resample(
    image: jax.Array, window: jax.Array, size: tuple[int, int], extent: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Samples a window bilinearly, with half-pixel centres and no antialiasing.

    Args:
        image: `[h, w, channels]`.
        window: `[4]` corners in fractions of the picture, mirrored if xmin exceeds xmax.
        size: The result's (height, width).
        extent: The picture's (height, width), if it fills only the top left of `image`.

    Returns:
        Float32 pixels `[height, width, channels]`, and `[height, width]` that is true where they
        lie inside the picture.

    >>> pixels, inside = resample(jnp.array([[[0], [8]]]), jnp.array([1.0, 0, 0, 1]), (1, 4))
    >>> pixels.ravel().tolist()
    [8.0, 6.0, 2.0, 0.0]
    """
    chex.assert_rank(image, 3)
    chex.assert_shape(window, (4,))
    height, width = image.shape[:2] if extent is None else extent
    image, rows_inside = _resample_axis(image, height, window[1], window[3], size[0], axis=0)
    image, columns_inside = _resample_axis(image, width, window[0], window[2], size[1], axis=1)
    return image, rows_inside[:, None] & columns_inside


def _resample_axis(
    image: jax.Array,
    length: jax.Array | int,
    start: jax.Array,
    stop: jax.Array,
    count: int,
    axis: int,
) -> tuple[jax.Array, jax.Array]:
    fractions = start + (jnp.arange(count) + 0.5) / count * (stop - start)
    positions = (fractions * length - 0.5).clip(0, length - 1)
    pixels = jax.lax.platform_dependent(
        image,
        positions,
        tpu=functools.partial(interpolate_by_product, axis=axis),
        default=functools.partial(interpolate, axis=axis),
    )
    return pixels, (fractions >= 0) & (fractions <= 1)


def interpolate(image: jax.Array, positions: jax.Array, axis: int) -> jax.Array:
    """The rows (axis 0) or columns (axis 1) of an image at `[n]` fractional positions inside it."""
    index = positions.astype(jnp.int32)
    # Two gathers are some twenty times cheaper than the matrix products of `jax.image`.
    before = jnp.take(image, index, axis, mode="clip").astype(jnp.float32)
    after = jnp.take(image, index + 1, axis, mode="clip").astype(jnp.float32)
    weight = jnp.expand_dims((positions - index).astype(jnp.float32), (1 - axis, 2))
    return before + weight * (after - before)
