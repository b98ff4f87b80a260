"""Windows: drawing one at random, and taking the objects and the pixels that lie in it.

A window is the region that the network sees, as `[4]` corners in fractions of the image. It may
reach outside the image. A window whose xmin exceeds its xmax mirrors the image.
"""

import functools
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp

from ssd_jax.augment._tpu import interpolate_by_product
from ssd_jax.core.boxes import iou, to_centers
from ssd_jax.core.checks import check_fraction, check_objects_of_one_image, check_unbatched
from ssd_jax.core.sharding import on_auto_axes
from ssd_jax.core.structs import Objects

WHOLE = (0.0, 0.0, 1.0, 1.0)
MIN_IOUS = (0.1, 0.3, 0.5, 0.7, 0.9)


def sample_zoom_out(
    key: jax.Array, *, max_zoom: float = 4.0, probability: float = 0.5
) -> jax.Array:
    """Returns a random `[4]` window that contains the image and is up to `max_zoom` times as wide.

    With the chance 1 − `probability`, the window is the image itself.

    >>> window = sample_zoom_out(jax.random.key(0), probability=1.0)
    >>> bool((window[:2] <= 0).all() and (window[2:] >= 1).all())
    True
    """
    check_fraction("probability", probability)
    draws = jax.random.uniform(key, (4,))
    margin = jnp.where(draws[0] < probability, draws[1] * (max_zoom - 1), 0)
    return jnp.concatenate([-draws[2:] * margin, 1 + (1 - draws[2:]) * margin])


@on_auto_axes
def sample_crop(
    key: jax.Array,
    objects: Objects,
    *,
    min_ious: Sequence[float] = MIN_IOUS,
    min_scale: float = 0.3,
    max_aspect: float = 2.0,
    trials: int = 50,
) -> jax.Array:
    """Returns a random `[4]` window inside the image, chosen among the offers of several samplers.

    One sampler offers the whole image, and one a window with no constraint. Each of the others
    offers the first of its trials whose IoU with some object reaches its entry of `min_ious`, or
    nothing if none does. Every offer is equally likely to be chosen.

    Args:
        key: A random key.
        objects: The ground truth, padded to n rows.
        min_ious: The IoU that each constrained sampler demands.
        min_scale: The square root of the smallest window's share of the area.
        max_aspect: A window's width over its height lies between this and its inverse.
        trials: The number of windows that each sampler tries.

    >>> from ssd_jax import pad_objects
    >>> sample_crop(jax.random.key(0), pad_objects([[0.2, 0.2, 0.6, 0.7]], [1], 4)).shape
    (4,)
    """
    check_objects_of_one_image(objects)
    check_fraction("min_ious", min_ious)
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
    """Returns `[count, 4]` windows inside the image, of random scale, aspect ratio and position."""
    draws = jax.random.uniform(key, (count, 4))
    scale = min_scale + draws[:, 0] * (1 - min_scale)
    aspect = 1 / max_aspect + draws[:, 1] * (max_aspect - 1 / max_aspect)
    root = jnp.sqrt(aspect.clip(scale**2, 1 / scale**2))
    size = jnp.stack([scale * root, scale / root], axis=1)
    origin = draws[:, 2:] * (1 - size)
    return jnp.concatenate([origin, origin + size], axis=1)


def crop_objects(objects: Objects, window: jax.Array) -> Objects:
    """Returns the objects with their boxes in fractions of a `[4]` window, and clipped to it.

    An object stays valid only if its centre is inside the window.

    >>> from ssd_jax import pad_objects
    >>> objects = pad_objects([[0.0, 0.0, 0.25, 0.5], [0.5, 0.5, 1.0, 1.0]], [1, 2], 2)
    >>> seen = crop_objects(objects, jnp.array([0.0, 0.0, 0.5, 0.5]))
    >>> seen.boxes[seen.valid].tolist()
    [[0.0, 0.0, 0.5, 1.0]]
    """
    check_unbatched("objects' boxes", objects.boxes, 2)
    chex.assert_shape(objects.boxes, (len(objects.valid), 4))
    chex.assert_shape(window, (4,))
    corners = (objects.boxes.reshape(-1, 2, 2) - window[:2]) / (window[2:] - window[:2])
    boxes = jnp.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
    centers = to_centers(boxes)[:, :2]
    inside = ((centers >= 0) & (centers <= 1)).all(axis=1)
    return Objects(boxes.clip(0, 1), objects.labels, objects.valid & inside)


@on_auto_axes
def resample(
    image: jax.Array, window: jax.Array, size: tuple[int, int], extent: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Returns a window of the image, resized bilinearly with half-pixel centres, not antialiased.

    Args:
        image: `[h, w, channels]`.
        window: `[4]` corners in fractions of the image, mirrored if xmin exceeds xmax.
        size: The result's (height, width).
        extent: The image's (height, width) without its padding at the bottom and the right, if any.

    Returns:
        Float32 pixels `[height, width, channels]`, and `[height, width]` that is true where they
        lie inside the image.

    >>> pixels, inside = resample(jnp.array([[[0], [8]]]), jnp.array([1.0, 0, 0, 1]), (1, 4))
    >>> pixels.ravel().tolist()
    [8.0, 6.0, 2.0, 0.0]
    """
    check_unbatched("image", image, 3)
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
    """Returns an image's rows (axis 0) or columns (axis 1) at `[n]` fractional positions."""
    index = positions.astype(jnp.int32)
    # Two gathers are some twenty times cheaper than the matrix products of `jax.image`.
    before = jnp.take(image, index, axis, mode="clip").astype(jnp.float32)
    after = jnp.take(image, index + 1, axis, mode="clip").astype(jnp.float32)
    weight = jnp.expand_dims((positions - index).astype(jnp.float32), (1 - axis, 2))
    return before + weight * (after - before)
