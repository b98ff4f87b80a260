"""Puts the chapters together as a page, and each one's figure beside it."""

from pathlib import Path

from PIL import Image

from ssd_jax.pages.drawing.figures import draw_figure
from ssd_jax.pages.drawing.pages import render_page
from ssd_jax.pages.drawing.panels import Figure, Panel
from ssd_jax.pages.drawing.saving import require_ours, save
from ssd_jax.pages.explain.assignment import assignment
from ssd_jax.pages.explain.augmentation import augmentation
from ssd_jax.pages.explain.grids import grids
from ssd_jax.pages.explain.method import Method
from ssd_jax.pages.explain.negatives import negatives
from ssd_jax.pages.explain.offsets import offsets
from ssd_jax.pages.explain.overlaps import overlaps
from ssd_jax.pages.explain.study import FEW, Study
from ssd_jax.pages.explain.subject import Subject
from ssd_jax.pages.explain.suppression import suppression

_CHAPTERS = (grids, overlaps, assignment, offsets, negatives, suppression, augmentation)


def explain(subject: Subject, method: Method, out: Path) -> Path:
    """Writes `index.html` and a PNG for each chapter into `out`, and returns the page's path."""
    page = out / "index.html"
    files = {each.__name__: out / f"{n}-{each.__name__}.png" for n, each in enumerate(_CHAPTERS, 1)}
    for path in (page, *files.values()):
        require_ours(path)
    study = Study(subject, method)
    shown = [each for each in _CHAPTERS if method.detector or each is not suppression]
    chapters = {each.__name__: each(study) for each in shown}
    controls = [study.menu, *(c for each in chapters.values() for c in each.get("controls", ()))]
    values = {"study": study, "method": method, "cover": _cover(study), **chapters}
    save(page, render_page("ssd_jax.pages.explain", controls, **values))
    for name, path in files.items():
        if name in chapters:
            save(path, draw_figure(chapters[name]["figure"], controls))
        else:
            path.unlink(missing_ok=True)  # an earlier call's, perhaps of another picture
    return page


def _cover(study: Study) -> Figure:
    picture = Image.fromarray(study.subject.pixels)
    picture.thumbnail((900, 900))
    marks = study.marks()
    return Figure([Panel(picture, marks, veil=0.1 if len(marks) <= FEW else 0.35)], 1, key=[])
