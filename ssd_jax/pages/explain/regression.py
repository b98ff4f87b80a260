"""What a wrong box costs: a chapter for each box loss, and one for any other."""

import jax
import numpy as np

from ssd_jax.core import giou_loss, localization_loss
from ssd_jax.core.losses.localization import smooth_l1
from ssd_jax.pages.drawing.charts import Axis, Chart, Line, Point
from ssd_jax.pages.drawing.panels import (
    BLUE,
    GREEN,
    YELLOW,
    Figure,
    Key,
    Mark,
    Note,
    Panel,
    at,
    window_around,
)
from ssd_jax.pages.explain.study import Chapter, Study

_smooth_l1 = jax.jit(smooth_l1)


def regression(study: Study) -> Chapter:
    """The chapter for the box loss that the objective called."""
    return study.write("box_loss", {localization_loss: _by_offsets, giou_loss: _by_overlap}, _any)


def _by_offsets(study: Study) -> Chapter:
    """Each followed prior's four terms, on the curve that they come from."""
    call = study.watched.calls["box_loss"]
    beta, chosen = call.settings["beta"], study.followed
    errors = (call.arrays["offsets"] - call.arrays["target_offsets"])[chosen]
    terms = np.asarray(_smooth_l1(errors, 0 * errors, beta=beta))
    charts = []
    for own, costs in zip(errors, terms, strict=True):
        reach = float(np.ceil(np.nanmax([2 * beta, *np.abs(own)])))
        across = Axis.covering("predicted − target", -reach, reach)
        x = np.linspace(across.ticks[0], across.ticks[-1], 61)
        y = np.asarray(_smooth_l1(x, 0 * x, beta=beta))
        points = [Point(*point) for point in zip(own, costs, strict=True)]
        up = Axis.covering("smooth L1", 0, float(y.max()))
        charts.append(Chart(across, up, [Line(x, y)], points))
    return {
        "template": "smooth_l1",
        "beta": beta,
        "errors": errors,
        "terms": terms,
        "charts": charts,
    }


def _by_overlap(study: Study) -> Chapter:
    """Each followed prior's box, its object, and the box that encloses both."""
    call = study.watched.calls["box_loss"]
    losses = call.by_prior()
    unweighted = {name: values for name, values in call.arrays.items() if name != "box_weights"}
    plain = call._replace(arrays=unweighted).by_prior()
    panels = []
    for index, prior in enumerate(study.followed):
        pair = np.stack([study.subject.boxes[index], study.boxes[prior]])
        around = np.append(pair[:, :2].min(axis=0), pair[:, 2:].max(axis=0))
        marks = [Mark(pair[0], GREEN), Mark(pair[1], BLUE), Mark(around, YELLOW, "dashed")]
        fit, text = study.fits[index, prior], "It is no positive of this object, so no loss here"
        if prior in study.learners(index):
            text = f"1 − {fit:.3f} + {plain[prior] - 1 + fit:z.3f} = {plain[prior]:.3f}"
        title, window = f"The box of prior {prior:,}", window_around([around])
        panels.append(
            Panel(study.picture, marks, title, [Note(text)], window, 0.4, at(object=index))
        )
    key: Key = [(GREEN, "bold", "the object"), (BLUE, "bold", "the predicted box")]
    key += [(YELLOW, "dashed", "the box that encloses both")]
    return _any(study) | {
        "template": "giou",
        "figure": Figure(panels, 2, key),
        "losses": [losses[study.learners(index)].sum() for index in study.choices],
    }


def _any(study: Study) -> Chapter:
    """How much nearer to its object the network brings each positive."""
    groups = {index: own for index in study.choices if len(own := study.learners(index))}
    return {
        "template": "box_loss",
        "fits": {
            index: (len(own), study.overlaps[index, own].mean(), study.fits[index, own].mean())
            for index, own in groups.items()
        },
    }
