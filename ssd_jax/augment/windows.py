"""Random windows: what part of the picture, and of the space around it, the network sees.

A window is `[4]` corners in fractions of the picture. It may reach outside the picture, and one
whose xmin exceeds its xmax mirrors it.
"""

import functools
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp

from ssd_jax.augment._tpu import interpolate_by_product
from ssd_jax.core.boxes import iou, to_centers
from ssd_jax.core.structs import Objects

WHOLE = (0.0, 0.0, 1.0, 1.0)
MIN_IOUS = (0.1, 0.3, 0.5, 0.7, 0.9)


def sample_zoom_out(
    key: jax.Array, *, max_zoom: float = 4.0, probability: float = 0.5
) -> jax.Array:
    """A `[4]` window 1 to `max_zoom` times the picture's size, with the picture anywhere inside.

    >>> window = sample_zoom_out(jax.random.key(0), probability=1.0)
    >>> bool((window[:2] <= 0).all() and (window[2:] >= 1).all())
    True
    """
    draws = jax.random.uniform(key, (4,))
    margin = jnp.where(draws[0] < probability, draws[1] * (max_zoom - 1), 0)
    return jnp.concatenate([-draws[2:] * margin, 1 + (1 - draws[2:]) * margin])


def sample_crop(
    key: jax.Array,
    objects: Objects,
    *,
    min_ious: Sequence[float] = MIN_IOUS,
    min_scale: float = 0.3,
    max_aspect: float = 2.0,
    trials: int = 50,
) -> jax.Array:
    """A `[4]` window inside the picture, picked evenly from the offers of several samplers.

    One sampler offers the whole picture and one any window. Each of the others offers the first of
    its trials whose IoU with some object reaches its entry of `min_ious`, or nothing.

    Args:
        key: A random key.
        objects: n padded rows.
        min_ious: One for each constrained sampler.
        min_scale: The least root of a window's area.
        max_aspect: A window's width over its height lies between this and its inverse.
        trials: The windows that a sampler tries.

    >>> from ssd_jax import pad_objects
    >>> sample_crop(jax.random.key(0), pad_objects([[0.2, 0.2, 0.6, 0.7]], [1], 4)).shape
    (4,)
    """
    chex.assert_shape(objects.boxes, (len(objects.valid), 4))
    window_key, choice_key = jax.random.split(key)
    needed = jnp.array([*min_ious, 0.0])
    windows = _random_windows(window_key, len(needed) * trials, min_scale, max_aspect)
    overlaps = jnp.max(iou(windows, objects.boxes), axis=1, where=objects.valid, initial=0)
    succeeds = overlaps.reshape(-1, trials) >= needed[:, None]
    first = jnp.arange(len(needed)) * trials + succeeds.argmax(axis=1)
    offers = jnp.vstack([windows[first], jnp.array(WHOLE)])
    offered = jnp.append(succeeds.any(axis=1), True)
    return offers[jnp.where(offered, jax.random.uniform(choice_key, offered.shape), -1).argmax()]


def _random_windows(key: jax.Array, count: int, min_scale: float, max_aspect: float) -> jax.Array:
    draws = jax.random.uniform(key, (count, 4))
    scale = min_scale + draws[:, 0] * (1 - min_scale)
    aspect = 1 / max_aspect + draws[:, 1] * (max_aspect - 1 / max_aspect)
    root = jnp.sqrt(aspect.clip(scale**2, 1 / scale**2))
    size = jnp.stack([scale * root, scale / root], axis=1)
    origin = draws[:, 2:] * (1 - size)
    return jnp.concatenate([origin, origin + size], axis=1)


def crop_objects(objects: Objects, window: jax.Array) -> Objects:
    """The objects as a `[4]` window sees them: clipped, and valid if their centre is inside.

    >>> from ssd_jax import pad_objects
    >>> objects = pad_objects([[0.0, 0.0, 0.25, 0.5], [0.5, 0.5, 1.0, 1.0]], [1, 2], 2)
    >>> seen = crop_objects(objects, jnp.array([0.0, 0.0, 0.5, 0.5]))
    >>> seen.boxes[seen.valid].tolist()
    [[0.0, 0.0, 0.5, 1.0]]
    """
    chex.assert_shape(objects.boxes, (len(objects.valid), 4))
    chex.assert_shape(window, (4,))
    corners = (objects.boxes.reshape(-1, 2, 2) - window[:2]) / (window[2:] - window[:2])
    boxes = jnp.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
    centers = to_centers(boxes)[:, :2]
    inside = ((centers >= 0) & (centers <= 1)).all(axis=1)
    return Objects(boxes.clip(0, 1), objects.labels, objects.valid & inside)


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
    inside = []
    for axis, length in enumerate(image.shape[:2] if extent is None else extent):
        start, stop = window[1 - axis], window[3 - axis]
        fractions = start + (jnp.arange(size[axis]) + 0.5) / size[axis] * (stop - start)
        image = jax.lax.platform_dependent(
            image,
            (fractions * length - 0.5).clip(0, length - 1),
            tpu=functools.partial(interpolate_by_product, axis=axis),
            default=functools.partial(interpolate, axis=axis),
        )
        inside.append((fractions >= 0) & (fractions <= 1))
    return image, inside[0][:, None] & inside[1]


def interpolate(image: jax.Array, positions: jax.Array, axis: int) -> jax.Array:
    """The rows (axis 0) or columns (axis 1) of an image at `[n]` fractional positions inside it."""
    index = positions.astype(jnp.int32)
    # Two gathers are some twenty times cheaper than the matrix products of `jax.image`.
    before = jnp.take(image, index, axis, mode="clip").astype(jnp.float32)
    after = jnp.take(image, index + 1, axis, mode="clip").astype(jnp.float32)
    weight = jnp.expand_dims((positions - index).astype(jnp.float32), (1 - axis, 2))
    return before + weight * (after - before)
