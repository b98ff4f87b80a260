"""The chapters on priors: where they lie, and how the network's outputs turn one into a box."""

import functools

import jax
import numpy as np

from ssd_jax.augment.windows import WHOLE
from ssd_jax.core.boxes import decode, encode, iou, to_centers
from ssd_jax.core.parts import name_of
from ssd_jax.pages.explain.study import Chapter, Study
from ssd_jax.pages.figures import (
    BLUE,
    GREEN,
    WHITE,
    YELLOW,
    Axis,
    Chart,
    Control,
    Figure,
    Legend,
    Mark,
    Note,
    Panel,
    Point,
    at,
    window_around,
)

_SHARES = np.linspace(0, 1, 11)  # of the target offsets, one for each position of the slider
_LEGEND: Legend = [(GREEN, "bold", "the object"), (WHITE, "dashed", "the prior")]


def grids(study: Study) -> Chapter:
    """Returns the chapter that shows each feature map's grid, and the priors of one cell."""
    levels = study.blueprint.priors.levels
    legend: Legend = [(WHITE, "wash", "one cell"), (YELLOW, "bold", "its square priors")]
    if any(level.ratios for level in levels):
        legend += [(BLUE, "bold", "its wide ones"), (GREEN, "bold", "its tall ones")]
    panels = [_grid_panel(study, number) for number in range(len(levels))]
    # Windows of one size keep the image at one scale, so that the priors can be compared.
    reach = max(panel.window[2] - panel.window[0] for panel in panels) / 2
    for number, panel in enumerate(panels):
        x, y = np.reshape(panel.window, (2, 2)).mean(axis=0)
        panels[number] = panel._replace(window=(x - reach, y - reach, x + reach, y + reach))
    return Chapter("grids", Figure(panels, 4 if len(levels) in (4, 7, 8) else 3, legend))


def _grid_panel(study: Study, number: int) -> Panel:
    """Returns a panel of one map's grid, with the priors of the cell at the first object."""
    spec = study.blueprint.priors
    level, on_map = spec.levels[number], study.levels == number
    (rows, columns), per_cell = level.cells, len(level.shapes)
    step = np.divide(level.step, spec.image_size)[::-1]
    centre = study.subject.boxes[0].reshape(2, 2).mean(axis=0)
    column, row = cell = np.minimum(centre // step, (columns - 1, rows - 1)).astype(int)
    priors = study.corners[on_map].reshape(rows, columns, per_cell, 4)[row, column]
    squares = per_cell - 2 * len(level.ratios)
    lines = [(x, 0, x, rows) for x in range(columns + 1)]
    lines += [(0, y, columns, y) for y in range(rows + 1)]
    marks = [
        Mark(np.array(lines) * np.tile(step, 2), WHITE, "faint"),
        Mark(np.hstack([cell, cell + 1]) * np.tile(step, 2), WHITE, "wash"),
        Mark(priors[squares::2], BLUE),
        Mark(priors[squares + 1 :: 2], GREEN),
        Mark(priors[:squares], YELLOW),
    ]
    note = Note(f"{level.count:,} priors, {per_cell} a cell")
    window = window_around([WHOLE, *priors], margin=0)
    return Panel(study.image, marks, f"Map {number + 1}: {rows} by {columns}", [note], window)


def offsets(study: Study) -> Chapter:
    """Returns the chapter that shows, for each object, how its followed prior becomes a box."""
    return _custom_decoder(study) if study.blueprint.decoder else _four_offsets(study)


def _four_offsets(study: Study) -> Chapter:
    """Returns the chapter for the paper's four offsets, with a slider that applies them in part."""
    followed, trained = study.followed, bool(study.method.detector)
    compute = jax.jit(functools.partial(_targets, variances=study.blueprint.variances))
    columns = jax.device_get(compute(study.subject.boxes[: len(followed)], study.priors[followed]))
    columns |= {"prior": followed, "predicted": study.outputs["offsets"][followed]}
    rows = [{name: column[index] for name, column in columns.items()} for index in study.choices]
    panels = []
    for index, row in enumerate(rows):
        path = [Mark(box, YELLOW, "wash", when=at(bend=i)) for i, box in enumerate(row["path"])]
        notes = [
            Note(f"{_offsets_text(share * row['target'])}: IoU {overlap:.2f}", at(bend=i))
            for i, (share, overlap) in enumerate(zip(_SHARES, row["path_ious"], strict=True))
        ]
        prior = _prior_panel(study, index)
        target = prior._replace(marks=[*path, *prior.marks], title="Its target", notes=notes)
        panels += [prior, target]
        if trained:
            panels.append(_prediction_panel(study, index, f"{_offsets_text(row['predicted'])}: "))
    legend: Legend = [*_LEGEND, (YELLOW, "wash", "the target offsets, decoded")]
    legend += [(BLUE, "bold", "the predicted offsets, decoded")] if trained else []
    shares = [f"{share:.0%}" for share in _SHARES]
    slider = Control("bend", "Offsets applied", shares, len(shares) - 1)
    return Chapter("offsets", Figure(panels, 3 if trained else 2, legend), slider, rows=rows)


def _custom_decoder(study: Study) -> Chapter:
    """Returns the chapter for a config's own decoder, which shows its inputs and its box."""
    panels = [make(study, i) for i in study.choices for make in (_prior_panel, _prediction_panel)]
    charts = []
    for values in study.outputs["offsets"][study.followed] if study.method.detector else ():
        up = Axis.covering("value", float(values.min()), float(values.max()))
        points = [Point(*point) for point in enumerate(values, 1)]
        charts.append(Chart(Axis.covering("output", 0, len(values)), up, [], points))
    figure = Figure(panels, 2, [*_LEGEND, (BLUE, "bold", "the decoded box")])
    return Chapter("decoder", figure, decoder=name_of(study.blueprint.decoder), charts=charts)


def _targets(
    boxes: jax.Array, priors: jax.Array, variances: tuple[float, float]
) -> dict[str, jax.Array]:
    """Returns each prior's target offsets, and its box and IoU at each share of those offsets."""
    target = encode(boxes, priors, variances=variances)
    apply = jax.vmap(lambda share: decode(share * target, priors, variances=variances), out_axes=1)
    path = apply(_SHARES)
    ious = jax.vmap(iou)(boxes[:, None], path)[:, 0]
    return {"object": to_centers(boxes), "target": target, "path": path, "path_ious": ious}


def _prior_panel(study: Study, index: int) -> Panel:
    """Returns a close-up of an object and the prior that is followed for it."""
    prior = study.followed[index]
    marks = [Mark(study.subject.boxes[index], GREEN), Mark(study.corners[prior], WHITE, "dashed")]
    note = f"IoU {study.prior_ious[index, prior]:.2f}"
    return study.close_up(index, marks, f"Prior {prior:,}", note, margin=0.25)


def _prediction_panel(study: Study, index: int, prefix: str = "") -> Panel:
    """Returns the same close-up with the prior's decoded box. `prefix` begins its note."""
    prior, panel = study.followed[index], _prior_panel(study, index)
    title = "The network's prediction" if study.method.detector else "Outputs of 0, decoded"
    notes = [Note(f"{prefix}IoU {study.box_ious[index, prior]:.2f}")]
    marks = [Mark(study.boxes[prior], BLUE), *panel.marks]
    return panel._replace(marks=marks, title=title, notes=notes)


def _offsets_text(values: np.ndarray) -> str:
    return "Offsets (" + ", ".join(f"{value:z.2f}" for value in values) + ")"
