"""The data augmentation of the original SSD, as JAX functions that run on the device."""

from ssd_jax.augment.color import distort_colors
from ssd_jax.augment.pipeline import Augmentation
from ssd_jax.augment.windows import crop_objects, resample, sample_crop, sample_zoom_out

__all__ = [
    "Augmentation",
    "crop_objects",
    "distort_colors",
    "resample",
    "sample_crop",
    "sample_zoom_out",
]
