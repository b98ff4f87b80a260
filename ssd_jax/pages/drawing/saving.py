"""Writes pages and figures with a signature, and overwrites only files that have it."""

from pathlib import Path

from PIL import Image, PngImagePlugin

from ssd_jax.core.errors import UserError
from ssd_jax.drafts import draft_for

_SIGNATURE = "ssd-jax pages"  # also the generator in templates/page.html


def require_ours(path: Path) -> None:
    """Refuses a path that holds anything but an earlier page or figure."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(256)
        if not start or _SIGNATURE.encode() in start:
            return
    if path.exists():
        raise UserError(f"{path} exists, and is no page or figure of ssd-jax. Choose another name.")
    if not (folder := next(each for each in path.absolute().parents if each.exists())).is_dir():
        raise UserError(f"Cannot write {path}: {folder} is a file, not a folder.")


def save(path: Path, content: str | Image.Image) -> None:
    """Writes a page, or a figure as PNG."""
    require_ours(path)
    with draft_for(path.parent) as draft:
        if isinstance(content, str):
            (draft / path.name).write_text(content, "utf-8", "backslashreplace")
        else:
            info = PngImagePlugin.PngInfo()
            info.add_text("Software", _SIGNATURE)
            content.save(draft / path.name, "PNG", pnginfo=info)
