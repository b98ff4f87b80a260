"""Puts the chapters together as a page, and each one's figure beside it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ssd_jax.pages.drawing.figures import draw_figure
from ssd_jax.pages.drawing.pages import render_page
from ssd_jax.pages.drawing.panels import Figure, Panel
from ssd_jax.pages.drawing.saving import require_ours, save
from ssd_jax.pages.explain.assignment import assignment
from ssd_jax.pages.explain.augmentation import augmentation
from ssd_jax.pages.explain.grids import grids
from ssd_jax.pages.explain.matching import matching
from ssd_jax.pages.explain.method import OBJECTIVE, Method
from ssd_jax.pages.explain.negatives import negatives
from ssd_jax.pages.explain.offsets import offsets
from ssd_jax.pages.explain.regression import regression
from ssd_jax.pages.explain.study import FEW, Chapter, Study
from ssd_jax.pages.explain.subject import Subject
from ssd_jax.pages.explain.suppression import suppression
from ssd_jax.pages.explain.total import total
from ssd_jax.pages.explain.window import window


class _Step(NamedTuple):
    link: str
    write: Callable[[Study], Chapter | None]
    file: str = ""
    needs: tuple[str, ...] = ()


_STEPS = {
    "window": _Step("Window", window, "0-window.png"),
    "grids": _Step("Priors", grids, "1-grids.png"),
    "overlaps": _Step("Matching", matching, "2-overlaps.png", OBJECTIVE),
    "assignment": _Step("Positives", assignment, "3-assignment.png", OBJECTIVE),
    "offsets": _Step("Offsets", offsets, "4-offsets.png", OBJECTIVE),
    "regression": _Step("Box loss", regression, "4-regression.png", OBJECTIVE),
    "negatives": _Step("Class loss", negatives, "5-negatives.png", OBJECTIVE),
    "total": _Step("Total", total, needs=OBJECTIVE),
    "suppression": _Step("Suppression", suppression, "6-suppression.png"),
    "augmentation": _Step("Augmentation", augmentation, "7-augmentation.png"),
}


def explain(subject: Subject, method: Method, out: Path) -> Path:
    """Writes `index.html` and a PNG for each figure into `out`, and returns the page's path."""
    page = out / "index.html"
    files = {name: out / step.file for name, step in _STEPS.items() if step.file}
    for path in (page, *files.values()):
        require_ours(path)
    study = Study(subject, method)
    chapters: dict[str, Chapter] = {
        name: chapter | {"link": step.link}
        for name, step in _STEPS.items()
        if method.has(*step.needs) and (chapter := step.write(study))
    }
    controls = [study.menu, *(c for each in chapters.values() for c in each.get("controls", ()))]
    values = {"study": study, "method": method, "cover": _cover(study), "chapters": chapters}
    save(page, render_page("ssd_jax.pages.explain", controls, **values))
    for name, path in files.items():
        if figure := chapters.get(name, {}).get("figure"):
            save(path, draw_figure(figure, controls))
        else:
            path.unlink(missing_ok=True)  # an earlier call's, perhaps of another picture
    return page


def _cover(study: Study) -> Figure:
    marks = study.marks()
    veil = 0.1 if len(marks) <= FEW else 0.35
    return Figure([Panel(study.subject.picture, marks, veil=veil)], 1, key=[])
