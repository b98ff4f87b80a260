"""The whole augmentation of one image: zoom, crop and flip in one resampling, and then colour."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp

from ssd_jax.augment.color import distort_colors
from ssd_jax.augment.windows import MIN_IOUS, crop_objects, resample, sample_crop, sample_zoom_out
from ssd_jax.core.checks import check_image, check_objects_of_one_image
from ssd_jax.core.structs import Objects


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Randomly zooms, crops, flips and recolours one image and its objects when it is called.

    The defaults are the settings of the original SSD.

    >>> from ssd_jax import pad_objects
    >>> image, objects = jnp.zeros((64, 64, 3), jnp.uint8), pad_objects([[0, 0, 1, 1]], [1], 4)
    >>> image, objects = Augmentation(flip=False)(jax.random.key(0), image, objects, (30, 40))
    >>> image.shape, objects.boxes.shape
    ((30, 40, 3), (4, 4))
    """

    brightness: float = 32.0
    """The largest change of brightness, out of 255."""
    contrast: float = 0.5
    """Pixels are multiplied by 1 ± this."""
    saturation: float = 0.5
    """Saturation is multiplied by 1 ± this."""
    hue: float = 36.0
    """The largest rotation of the hue, in degrees. Use 0 if colour tells classes apart."""
    max_zoom: float = 4.0
    """Half of the images shrink by up to this factor. 1 turns that off."""
    min_scale: float = 0.3
    """The square root of the smallest crop's share of the area. 1 turns cropping off."""
    max_aspect: float = 2.0
    """The largest factor by which a crop changes the image's aspect ratio."""
    min_ious: tuple[float, ...] = MIN_IOUS
    """For each crop sampler, the IoU that its crop must have with at least one object."""
    flip: bool | Literal["auto"] = True
    """Mirror half of the images. With auto, training does unless a class mirrors another."""
    fill: tuple[float, float, float] = (123.0, 117.0, 104.0)
    """The RGB colour that surrounds an image that is zoomed out."""

    def __post_init__(self) -> None:
        if not (self.max_zoom >= 1 and self.max_aspect >= 1 and 0 < self.min_scale <= 1):
            raise ValueError("Need max_zoom >= 1, max_aspect >= 1 and 0 < min_scale <= 1.")

    def __call__(
        self,
        key: jax.Array,
        image: jax.Array,
        objects: Objects,
        size: tuple[int, int] = (300, 300),
        extent: jax.Array | None = None,
    ) -> tuple[jax.Array, Objects]:
        """Returns the augmented image as `[*size, 3]` floats, and its objects.

        `image` is `[h, w, 3]` RGB from 0 to 255. If it is padded at the bottom and the right,
        `extent` is its (height, width) without that padding.
        """
        check_image(image)
        check_objects_of_one_image(objects)
        window_key, color_key = jax.random.split(key)
        objects = objects._replace(boxes=objects.boxes.clip(0, 1))
        window = self.window(window_key, objects)
        # Without the barrier, XLA draws the window and resamples again for each channel's use.
        image, inside = jax.lax.optimization_barrier(resample(image, window, size, extent))
        # Under `jit` the values are not checked again, where a dark crop could pass for 0 to 1.
        image = jax.jit(distort_colors, static_argnames="hue")(
            color_key,
            image,
            brightness=self.brightness,
            contrast=self.contrast,
            saturation=self.saturation,
            hue=self.hue,
        )
        shown = inside[..., None].astype(image.dtype)  # on a CPU, `where` takes four times as long
        image = shown * image + (1 - shown) * jnp.array(self.fill, image.dtype)
        return image, crop_objects(objects, window)

    def window(self, key: jax.Array, objects: Objects) -> jax.Array:
        """Returns a random `[4]` window that combines the zoom out, the crop and the flip."""
        zoom_key, crop_key, flip_key = jax.random.split(key, 3)
        canvas = sample_zoom_out(zoom_key, max_zoom=self.max_zoom)
        crop = sample_crop(
            crop_key,
            crop_objects(objects, canvas),
            min_ious=self.min_ious,
            min_scale=self.min_scale,
            max_aspect=self.max_aspect,
        )
        window = (canvas[:2] + crop.reshape(2, 2) * (canvas[2:] - canvas[:2])).ravel()
        mirrored = window[jnp.array([2, 1, 0, 3])]
        return jnp.where(bool(self.flip) & jax.random.bernoulli(flip_key), mirrored, window)
