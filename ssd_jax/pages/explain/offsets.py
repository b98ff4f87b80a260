"""Chapter 4: the four numbers that turn a prior into its object."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.core.boxes import decode, encode, iou, to_centers
from ssd_jax.core.losses.localization import smooth_l1
from ssd_jax.pages.drawing.charts import Axis, Chart, Line, Point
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
_smooth_l1 = jax.jit(smooth_l1)


def offsets(study: Study) -> Chapter:
    """For each object, the positive prior that has the furthest to go."""
    chosen = np.array([_weakest(study, index) for index in study.choices])
    beta = study.method.box_loss.keywords.get("beta", 1.0)
    predicted = np.zeros((len(chosen), 4)) if study.offsets is None else study.offsets[chosen]
    compute = functools.partial(_numbers, variances=study.method.variances, beta=beta)
    columns = jax.jit(compute)(study.subject.boxes[: len(chosen)], study.priors[chosen], predicted)
    columns = jax.device_get(columns) | {"prior": chosen}
    rows = [{name: column[index] for name, column in columns.items()} for index in study.choices]
    key: Key = [(GREEN, "bold", "the object"), (WHITE, "dashed", "the prior")]
    key += [(YELLOW, "wash", "the target offsets, decoded")]
    key += [] if study.offsets is None else [(BLUE, "bold", "the predicted offsets, decoded")]
    panels = [panel for index, row in enumerate(rows) for panel in _panels(study, index, row)]
    shares = [f"{share:.0%}" for share in _SHARES]
    return {
        "figure": Figure(panels, 2 if study.offsets is None else 3, key),
        "controls": [Control("bend", "Offsets applied", shares, len(shares) - 1)],
        "rows": rows,
        "beta": beta,
        "charts": [] if study.offsets is None else [_chart(row, beta) for row in rows],
    }


def _weakest(study: Study, index: int) -> int:
    learners, overlaps = study.learners(index), study.overlaps[index]
    return int(learners[overlaps[learners].argmin()] if len(learners) else overlaps.argmax())


def _numbers(
    boxes: jax.Array,
    priors: jax.Array,
    predicted: jax.Array,
    variances: tuple[float, float],
    beta: float,
) -> dict[str, jax.Array]:
    target = encode(boxes, priors, variances=variances)
    moved = [share * target for share in _SHARES]
    decoded = jax.vmap(lambda each: decode(each, priors, variances=variances), out_axes=1)(
        jnp.stack([*moved, predicted])
    )
    fits = jax.vmap(iou)(boxes[:, None], decoded)[:, 0]
    return {
        "object": to_centers(boxes),
        "target": target,
        "path": decoded[:, :-1],
        "path_ious": fits[:, :-1],
        "predicted": predicted,
        "predicted_box": decoded[:, -1],
        "predicted_iou": fits[:, -1],
        "terms": smooth_l1(predicted, target, beta=beta),
    }


def _panels(study: Study, index: int, row: dict[str, Any]) -> list[Panel]:
    truth = Mark(study.subject.boxes[index], GREEN)
    prior = Mark(study.corners[row["prior"]], WHITE, "dashed")
    window = window_around([truth.boxes, prior.boxes], margin=0.25)
    panel = functools.partial(Panel, study.picture, window=window, veil=0.4, when=at(object=index))
    path = [Mark(box, YELLOW, "wash", when=at(bend=i)) for i, box in enumerate(row["path"])]
    moving = [
        Note(f"{_spell(share * row['target'])}: IoU {fit:.2f}", at(bend=i))
        for i, (share, fit) in enumerate(zip(_SHARES, row["path_ious"], strict=True))
    ]
    still = Note(f"No offsets: IoU {row['path_ious'][0]:.2f}")
    panels = [
        panel([truth, prior], f"Prior {row['prior']:,}", [still]),
        panel([*path, truth, prior], "Its target", moving),
    ]
    if study.offsets is not None:
        notes = [
            Note(f"{_spell(row['predicted'])}: IoU {row['predicted_iou']:.2f}"),
            Note(f"Smooth L1 loss {row['terms'].sum():.3f}"),
        ]
        found = Mark(row["predicted_box"], BLUE)
        panels.append(panel([truth, prior, found], "The network's prediction", notes))
    return panels


def _spell(values: np.ndarray) -> str:
    return "Offsets (" + ", ".join(f"{value:z.2f}" for value in values) + ")"


def _chart(row: dict[str, Any], beta: float) -> Chart:
    """The four terms on the curve that they come from."""
    errors = row["predicted"] - row["target"]
    reach = float(np.ceil(np.nanmax([2 * beta, *np.abs(errors)])))
    across = Axis.covering("predicted − target", -reach, reach)
    x = np.linspace(across.ticks[0], across.ticks[-1], 61)
    y = np.asarray(_smooth_l1(x, 0 * x, beta=beta))
    points = [Point(*point) for point in zip(errors, row["terms"], strict=True)]
    return Chart(across, Axis.covering("smooth L1", 0, float(y.max())), [Line(x, y)], points)
