"""Writes the JPEG files of drawn images and crops."""

from pathlib import Path

from PIL import Image

from ssd_jax.data.discovery.outputs import DRAWN_SIGNATURE

LONGEST_SIDE = 65_500  # that libjpeg writes


def save_signed(image: Image.Image, path: Path) -> None:
    """Writes a JPEG with a comment that marks it as ours, so that it is never read as data."""
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(path, quality=92, comment=DRAWN_SIGNATURE)
