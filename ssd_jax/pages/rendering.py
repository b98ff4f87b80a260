"""Renders a template as one self-contained HTML page, and saves pages and PNG figures."""

import base64
import io
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image, PngImagePlugin

from ssd_jax.augment.windows import WHOLE
from ssd_jax.data.text import printable
from ssd_jax.drafts import draft_for, require_replaceable
from ssd_jax.pages.figures import Control, Mark, Panel, When, visible_at_start

_UNITS = 2000  # a panel's width in SVG units, enough to place a box with whole numbers
# Marks a file as ours, so that it may be replaced. templates/page.html names it as the generator.
_SIGNATURE = "ssd-jax pages"


def require_replaceable_page(path: Path) -> None:
    """Raises a `UserError` if `path` holds anything but a page or figure that we wrote earlier."""
    refusal = "is no page or figure of ssd-jax. Choose another name."
    require_replaceable(path, _SIGNATURE, refusal, within=256)


def save(path: Path, content: str | Image.Image) -> None:
    """Writes a page's HTML, or a figure as a PNG. It replaces only our own earlier files."""
    require_replaceable_page(path)
    with draft_for(path.parent) as draft:
        if isinstance(content, str):
            (draft / path.name).write_text(content, "utf-8", "backslashreplace")
        else:
            info = PngImagePlugin.PngInfo()
            info.add_text("Software", _SIGNATURE)
            content.save(draft / path.name, "PNG", pnginfo=info)


def render_page(package: str, controls: Sequence[Control], **values: Any) -> str:
    """Returns the HTML of a package's `templates/main.html`, with every value escaped."""
    images: dict[int, Image.Image] = {}

    def image_class(image: Image.Image) -> str:
        """Returns the CSS class that shows an image, so that the page embeds it only once."""
        images.setdefault(id(image), image)
        return f"picture{list(images).index(id(image))}"

    def when(condition: When) -> Markup:
        """Returns the HTML attributes by which page.js shows and hides an element."""
        if not condition:
            return Markup()
        terms = ",".join(f"{name} {span.start} {span.stop}" for name, span in condition.items())
        hidden = "" if visible_at_start(condition, controls) else " hidden"
        return Markup(' data-when="{}"{}').format(terms, hidden)

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "fixed": _fixed,
        "hex": lambda colour: "#" + bytes(colour).hex(),
        "jpeg": _jpeg,
        "printable": printable,
        "quoted": shlex.quote,
        "rounded": rounded,
    }
    environment.globals |= {
        "UNITS": _UNITS,
        "WHOLE": WHOLE,
        "controls": {control.name: control for control in controls},
        "outline": _outline,
        "image_class": image_class,
        "images": images,
        "when": when,
    }
    return environment.get_template("main.html").render(values)


def rounded(threshold: float) -> str:
    """Returns a threshold as text of at most three digits, with ≈ in front if it was rounded.

    >>> [rounded(threshold) for threshold in (0.47778, 0.47, 1.0, 0.0004123)]
    ['≈0.478', '0.47', '1.0', '≈0.000412']
    """
    text = np.format_float_positional(threshold, precision=3, fractional=False, trim="0")
    return text if float(text) == threshold else f"≈{text}"


def _fixed(value: float | None, digits: int = 3) -> str:
    return "absent" if value is None else f"{value:z.{digits}f}".replace("-", "−")


def _jpeg(image: Image.Image) -> str:
    """Returns the image as a JPEG in a `data:` URL."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85, comment=b"")
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _outline(panel: Panel, mark: Mark) -> str:
    """Returns one SVG path that draws all of a mark's boxes."""
    boxes = panel.place(mark.boxes) * np.tile([_UNITS, _UNITS / panel.aspect], 2)
    if mark.style == "dots":
        return "".join(f"M{x:.0f} {y:.0f}h1" for x, y in (boxes[:, :2] + boxes[:, 2:]) / 2)
    return "".join(f"M{a:.0f} {b:.0f}H{c:.0f}V{d:.0f}H{a:.0f}z" for a, b, c, d in boxes.tolist())
