"""The numbers that turn a prior into a box."""

import functools

import jax
import numpy as np

from ssd_jax.core.boxes import decode, encode, iou, to_centers
from ssd_jax.core.parts import name_of
from ssd_jax.pages.drawing.charts import Axis, Chart, Point
from ssd_jax.pages.drawing.panels import (
    BLUE,
    GREEN,
    WHITE,
    YELLOW,
    Control,
    Figure,
    Key,
    Mark,
    Note,
    Panel,
    at,
    window_around,
)
from ssd_jax.pages.explain.study import Chapter, Study

_SHARES = np.linspace(0, 1, 11)
_KEY: Key = [(GREEN, "bold", "the object"), (WHITE, "dashed", "the prior")]


def offsets(study: Study) -> Chapter:
    """Follows, for each object, the positive prior that has the furthest to go."""
    return _decoded(study) if study.blueprint.decoder else _bent(study)


def _bent(study: Study) -> Chapter:
    """The paper's four offsets, and a slider that applies them."""
    chosen, trained = study.followed, bool(study.method.detector)
    compute = jax.jit(functools.partial(_numbers, variances=study.blueprint.variances))
    columns = jax.device_get(compute(study.subject.boxes[: len(chosen)], study.priors[chosen]))
    columns |= {"prior": chosen, "predicted": study.outputs["offsets"][chosen]}
    rows = [{name: column[index] for name, column in columns.items()} for index in study.choices]
    panels = []
    for index, row in enumerate(rows):
        path = [Mark(box, YELLOW, "wash", when=at(bend=i)) for i, box in enumerate(row["path"])]
        moving = [
            Note(f"{_spell(share * row['target'])}: IoU {fit:.2f}", at(bend=i))
            for i, (share, fit) in enumerate(zip(_SHARES, row["path_ious"], strict=True))
        ]
        panels += [_prior(study, index), _close_up(study, index, path, "Its target", moving)]
        panels += [_prediction(study, index, f"{_spell(row['predicted'])}: ")] if trained else []
    key: Key = [*_KEY, (YELLOW, "wash", "the target offsets, decoded")]
    key += [(BLUE, "bold", "the predicted offsets, decoded")] if trained else []
    shares = [f"{share:.0%}" for share in _SHARES]
    return {
        "template": "offsets",
        "figure": Figure(panels, 3 if trained else 2, key),
        "controls": [Control("bend", "Offsets applied", shares, len(shares) - 1)],
        "rows": rows,
    }


def _decoded(study: Study) -> Chapter:
    """Any decoder: what goes in, and the box that comes out."""
    panels = [draw(study, index) for index in study.choices for draw in (_prior, _prediction)]
    charts = []
    for values in study.outputs["offsets"][study.followed] if study.method.detector else ():
        up = Axis.covering("value", float(values.min()), float(values.max()))
        points = [Point(*point) for point in enumerate(values, 1)]
        charts.append(Chart(Axis.covering("output", 0, len(values)), up, [], points))
    return {
        "template": "decoder",
        "figure": Figure(panels, 2, [*_KEY, (BLUE, "bold", "the decoded box")]),
        "decoder": name_of(study.blueprint.decoder),
        "charts": charts,
    }


def _numbers(
    boxes: jax.Array, priors: jax.Array, variances: tuple[float, float]
) -> dict[str, jax.Array]:
    target = encode(boxes, priors, variances=variances)
    path = jax.vmap(lambda share: decode(share * target, priors, variances=variances), out_axes=1)(
        _SHARES
    )
    fits = jax.vmap(iou)(boxes[:, None], path)[:, 0]
    return {"object": to_centers(boxes), "target": target, "path": path, "path_ious": fits}


def _close_up(study: Study, index: int, marks: list[Mark], title: str, notes: list[Note]) -> Panel:
    """An object and the prior that is followed for it, over further marks."""
    truth = Mark(study.subject.boxes[index], GREEN)
    prior = Mark(study.corners[study.followed[index]], WHITE, "dashed")
    window = window_around([truth.boxes, prior.boxes], margin=0.25)
    return Panel(study.picture, [*marks, truth, prior], title, notes, window, 0.4, at(object=index))


def _prior(study: Study, index: int) -> Panel:
    prior = study.followed[index]
    note = Note(f"IoU {study.overlaps[index, prior]:.2f}")
    return _close_up(study, index, [], f"Prior {prior:,}", [note])


def _prediction(study: Study, index: int, start: str = "") -> Panel:
    prior = study.followed[index]
    title = "The network's prediction" if study.method.detector else "Outputs of 0, decoded"
    note = Note(f"{start}IoU {study.fits[index, prior]:.2f}")
    return _close_up(study, index, [Mark(study.boxes[prior], BLUE)], title, [note])


def _spell(values: np.ndarray) -> str:
    return "Offsets (" + ", ".join(f"{value:z.2f}" for value in values) + ")"
