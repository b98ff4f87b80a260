"""Writes the page of `explain`: one chapter for each step of the method, and a PNG of each figure.

`Study` runs the library on the image. Each chapter is a function that arranges some of those
results for a template in `templates/chapters/`.
"""

from pathlib import Path

from ssd_jax.pages.explain import inputs, losses, matching, priors
from ssd_jax.pages.explain.method import OBJECTIVE, Method
from ssd_jax.pages.explain.study import FEW, Study
from ssd_jax.pages.explain.subject import Subject
from ssd_jax.pages.explain.suppression import suppression
from ssd_jax.pages.figures import Control, Figure, Panel
from ssd_jax.pages.png import draw_figure
from ssd_jax.pages.rendering import render_page, require_replaceable_page, save

_STEPS = {
    # The id of a section in the page: its link's text, its figure's file, and its chapter.
    "window": ("Window", "0-window.png", inputs.window),
    "grids": ("Priors", "1-grids.png", priors.grids),
    "overlaps": ("Matching", "2-overlaps.png", matching.matcher),
    "assignment": ("Positives", "3-assignment.png", matching.assignment),
    "offsets": ("Offsets", "4-offsets.png", priors.offsets),
    "regression": ("Box loss", "4-regression.png", losses.box_loss),
    "negatives": ("Class loss", "5-negatives.png", losses.class_loss),
    "total": ("Total", None, losses.total),
    "suppression": ("Suppression", "6-suppression.png", suppression),
    "augmentation": ("Augmentation", "7-augmentation.png", inputs.augmentation),
}
_NEED_THE_OBJECTIVE = ("overlaps", "assignment", "offsets", "regression", "negatives", "total")


def explain(subject: Subject, method: Method, out: Path) -> Path:
    """Writes `index.html` and a PNG for each figure into `out`, and returns the page's path."""
    page = out / "index.html"
    files = {name: out / file for name, (_, file, _) in _STEPS.items() if file}
    for path in (page, *files.values()):
        require_replaceable_page(path)
    study, skipped = Study(subject, method), () if method.has(*OBJECTIVE) else _NEED_THE_OBJECTIVE
    chapters = {
        name: chapter
        for name, (_, _, make) in _STEPS.items()
        if name not in skipped and (chapter := make(study))
    }
    menu = Control("object", "Object", [study.name(index) for index in study.choices])
    controls = [menu, *(each.slider for each in chapters.values() if each.slider)]
    marks = study.marks()
    veil = 0.1 if len(marks) <= FEW else 0.35
    cover = Figure([Panel(study.subject.thumbnail, marks, veil=veil)], 1, [])
    values = {"study": study, "method": method, "steps": _STEPS, "chapters": chapters}
    save(page, render_page("ssd_jax.pages.explain", controls, cover=cover, **values))
    for name, path in files.items():
        if name in chapters and (figure := chapters[name].figure):
            save(path, draw_figure(figure, controls))
        else:
            path.unlink(missing_ok=True)  # an earlier call may have left one of another image
    return page
