"""Reads data sets from files or from Python, chooses their splits, and makes batches of them."""

from ssd_jax.data.discovery.files import IMAGE_SUFFIXES, find_images
from ssd_jax.data.discovery.splits import Splits, choose_splits, fingerprint, select_split
from ssd_jax.data.example import Dataset, Example, ImageSource, Problem, Tones
from ssd_jax.data.formats.arrays import from_arrays
from ssd_jax.data.images import ImageFacts, load_pixels, read_image, scan_images
from ssd_jax.data.mosaic import Mosaic
from ssd_jax.data.options import ReadOptions
from ssd_jax.data.reading import open_dataset, require_usable
from ssd_jax.data.text import printable
from ssd_jax.data.tones import choose_tones

__all__ = [
    "IMAGE_SUFFIXES",
    "Dataset",
    "Example",
    "ImageFacts",
    "ImageSource",
    "Mosaic",
    "Problem",
    "ReadOptions",
    "Splits",
    "Tones",
    "choose_splits",
    "choose_tones",
    "find_images",
    "fingerprint",
    "from_arrays",
    "load_pixels",
    "open_dataset",
    "printable",
    "read_image",
    "require_usable",
    "scan_images",
    "select_split",
]
