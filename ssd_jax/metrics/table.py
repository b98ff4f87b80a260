"""Scores as text for a terminal."""

from typing import TYPE_CHECKING

from ssd_jax.data.text import align, count
from ssd_jax.metrics.caps import COCO_MAX_DETECTIONS
from ssd_jax.metrics.coco import SIZES

if TYPE_CHECKING:
    from ssd_jax.metrics.scores import Scores


def table(scores: "Scores") -> str:
    return "\n".join([*_classes(scores), *_by_size(scores), *_summary(scores)])


def _classes(scores: "Scores") -> list[str]:
    counts = {name: curve.objects for name, curve in scores.curves.items()}
    rows = [["class", "objects", "VOC 11-point AP", "VOC area AP", "COCO AP"]]
    for name, each in scores.classes.items():
        rows.append([name, str(counts.get(name, 0)), *map(_figure, each)])
    rows.append(["mean", str(sum(counts.values())), *map(_figure, scores.means)])
    lines = align(rows if scores.coco else [row[:-1] for row in rows])
    lines.insert(-1, "-" * len(lines[0]))
    return lines


def _by_size(scores: "Scores") -> list[str]:
    if not scores.coco:
        return []
    cap, figures = scores.max_detections, {key: _figure(at) for key, at in scores.coco.items()}
    objects = [each.found + each.missed for each in scores.mistakes.by_size().values()]
    rows = [
        ["COCO, IoU 0.50 to 0.95", "all", *SIZES],
        ["objects", *map(str, [sum(objects), *objects])],
        ["AP", figures["ap"], *(figures[f"ap_{size}"] for size in SIZES)],
        ["recall", figures[f"ar_{cap}"], *(figures[f"ar_{size}"] for size in SIZES)],
    ]
    unusual = "" if cap == COCO_MAX_DETECTIONS else f", not COCO's usual {COCO_MAX_DETECTIONS}"
    return [
        "",
        *align(rows),
        f"COCO AP (mAP50-95) is {figures['ap']}. At IoU 0.50 (mAP50) it is {figures['ap_50']},"
        f" and at IoU 0.75 it is {figures['ap_75']}.",
        f"It counts up to {cap} detections of a class in an image{unusual}.",
    ]


def _summary(scores: "Scores") -> list[str]:
    if not scores.curves:
        return []
    lines, total = [""], scores.mistakes.total
    if interval := scores.map_area_interval:
        lines.append(
            f"VOC area mAP is {scores.map_area:.3f}, with a 95% interval of {interval.low:.3f} to"
            f" {interval.high:.3f} over {count(len(scores.images), 'image')}."
        )
    lines.append(
        f"From a score of {scores.mistakes.threshold:g}: {total.found:,} found,"
        f" {total.missed:,} missed, {count(total.false_alarms, 'false alarm')}."
    )
    if scores.suspects:
        places = count(len(scores.suspects), "place")
        lines.append(f"The labels may be wrong in {places}: see `ssd-jax evaluate --report=FILE`.")
    return lines


def _figure(value: float | None) -> str:
    return "absent" if value is None else f"{value:.4f}"
