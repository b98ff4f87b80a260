"""Fills a template into one HTML file that needs nothing else."""

import base64
import io
import shlex
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image

from ssd_jax.data.text import printable
from ssd_jax.pages.drawing.panels import WHOLE, Control, Mark, Panel, When, shows

_UNITS = 2000  # of a panel's width, so that whole numbers place a box well enough


def render_page(package: str, controls: Sequence[Control], **values: Any) -> str:
    """Renders `templates/main.html` of a package. Every value is escaped."""
    pictures: dict[int, Image.Image] = {}

    def picture_class(picture: Image.Image) -> str:
        pictures.setdefault(id(picture), picture)
        return f"picture{list(pictures).index(id(picture))}"

    def when(condition: When) -> Markup:
        if not condition:
            return Markup()
        terms = ",".join(f"{name} {span.start} {span.stop}" for name, span in condition.items())
        hidden = "" if shows(condition, controls) else " hidden"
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
        "picture_class": picture_class,
        "pictures": pictures,
        "when": when,
    }
    return environment.get_template("main.html").render(values)


def rounded(threshold: float) -> str:
    """Returns a threshold in three digits at most, with a sign if it has more.

    >>> [rounded(threshold) for threshold in (0.47778, 0.47, 1.0, 0.0004123)]
    ['≈0.478', '0.47', '1.0', '≈0.000412']
    """
    text = np.format_float_positional(threshold, precision=3, fractional=False, trim="0")
    return text if float(text) == threshold else f"≈{text}"


def _fixed(value: float | None, digits: int = 3) -> str:
    return "absent" if value is None else f"{value:z.{digits}f}".replace("-", "−")


def _jpeg(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85, comment=b"")
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _outline(panel: Panel, mark: Mark) -> str:
    """All of a mark's boxes as one SVG path."""
    boxes = panel.place(mark.boxes) * np.tile([_UNITS, _UNITS / panel.aspect], 2)
    if mark.style == "dots":
        return "".join(f"M{x:.0f} {y:.0f}h1" for x, y in (boxes[:, :2] + boxes[:, 2:]) / 2)
    return "".join(f"M{a:.0f} {b:.0f}H{c:.0f}V{d:.0f}H{a:.0f}z" for a, b, c, d in boxes.tolist())
