"""The JPEG files of drawn pictures and crops."""

from pathlib import Path

from PIL import Image

from ssd_jax.data.discovery.outputs import DRAWN_SIGNATURE

LONGEST_SIDE = 65_500  # that libjpeg writes


def save_signed(picture: Image.Image, path: Path) -> None:
    """Writes a picture with the comment by which it is never taken for a photograph."""
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    picture.save(path, quality=92, comment=DRAWN_SIGNATURE)
