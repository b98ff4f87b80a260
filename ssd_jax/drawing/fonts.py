"""Finds a font that can write a class's name."""

import functools
import logging
import sys

from PIL import ImageFont

from ssd_jax.data.text import printable

log = logging.getLogger(__name__)

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


@functools.lru_cache(maxsize=256)
def lettering(name: str, size: int) -> tuple[str, Font]:
    """The name and a font for it, or its escapes if no font has its letters.

    ASCII takes Pillow's own font, and so looks the same on every machine.
    """
    text = printable(name)
    if not text.isascii() and (face := _installed_face(text)):
        return text, ImageFont.truetype(face[0], size, index=face[1])
    return text.encode("ascii", "backslashreplace").decode(), ImageFont.load_default(size)


@functools.cache
def _installed_face(text: str) -> tuple[str, int] | None:
    if sys.platform != "win32":  # which has no fontconfig
        import fontconfig

        needed = set(text + " 0123456789.")
        codes = " ".join(f"{ord(letter):x}" for letter in sorted(needed))
        pattern = f"sans-serif:scalable=true:color=false:charset={codes}"
        best = fontconfig.match(pattern, select=("file", "index", "charset"))
        if best and all(letter in best["charset"] for letter in needed):
            return best["file"], best["index"]
    log.warning("No font here can write %r, so pictures show its codes. Try Noto Sans.", text)
    return None
