"""How our cost grows with one quantity at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

import ssd_jax
from benchmarks.speed import ours, table
from benchmarks.speed.cases import CLASSES, PADDING, Case, Photo
from benchmarks.speed.inputs import make_outputs
from benchmarks.speed.timing import median_seconds
from ssd_jax.cli.runtime import start_jax
from ssd_jax.data.batches import Batch

OBJECTS = 5  # so that ten times as many still fit in the padding


def report(case: Case) -> list[table.Growth]:
    """Prints the table, a row at a time, and returns its rows."""
    start_jax()
    print(table.growth_header(), flush=True)
    rows = []
    for measure in (_core, _pixels, _crowding):
        for row in measure(case):
            print(table.growth_row(row), flush=True)
            rows.append(row)
    return rows


def _core(case: Case) -> Iterator[table.Growth]:
    start = {"photos": _with_objects(case.photos, OBJECTS), "batch": case.batch}
    changes = {
        f"{OBJECTS} to {10 * OBJECTS} objects an image": {
            "photos": _with_objects(case.photos, 10 * OBJECTS)
        },
        f"{PADDING} to {10 * PADDING} padded rows": {"padding": 10 * PADDING},
        f"{CLASSES} to {10 * CLASSES} classes": {"classes": 10 * CLASSES},
        f"batch {case.batch} to {10 * case.batch}": {"batch": 10 * case.batch},
        "300 to 512 pixels (2.8× the priors)": {"spec": ssd_jax.VOC512},
    }

    def seconds(make_call: Callable[..., Any], spec: Any = ssd_jax.VOC300, **change: Any) -> float:
        call = make_call(make_outputs(**start | change, spec=spec), spec)
        return median_seconds(call, jax.block_until_ready, case.budget, case.calls)

    stages = {"Matching, loss, gradient": ours.loss_call, "Decoding and NMS": ours.detection_call}
    for stage, make_call in stages.items():
        before = seconds(make_call)
        for name, change in changes.items():
            if make_call is ours.loss_call or "padding" not in change:
                after = seconds(make_call, **change)
                yield table.Growth(f"{stage}, batch {case.batch}", name, before, after)


def _pixels(case: Case) -> Iterator[table.Growth]:
    def seconds(size: int) -> float:
        detector = ours.make_detector(dataclasses.replace(case, size=size))
        call = functools.partial(detector, case.photos[0].path, threshold=0)
        return median_seconds(call, jax.block_until_ready, case.budget)

    change = "300 to 512 pixels (2.9× the area)"
    yield table.Growth("One image, file to boxes", change, seconds(300), seconds(512))


def _crowding(case: Case) -> Iterator[table.Growth]:
    """All of a step but the network, whose cost would hide that of the objects."""
    train_step = ours.make_train_step(case)
    outputs = jax.device_put(make_outputs(case.photos, case.batch))

    @ours.compile_as_commands
    def step(key: jax.Array, batch: Batch, offsets: jax.Array, logits: jax.Array) -> Any:
        _, images, objects = ours.augment_next(train_step, key, batch)
        return images, ours.loss_and_gradient(ssd_jax.VOC300, offsets, logits, objects)

    def seconds(photos: Sequence[Photo]) -> float:
        batches = ours.load_batches(dataclasses.replace(case, photos=photos), train_step)
        key = jax.random.key(0)
        return median_seconds(
            lambda: step(key, next(batches), outputs.offsets, outputs.logits),
            jax.block_until_ready,
            case.budget,
            max(case.calls, ours.LOADER_CALLS),
        )

    # In a data set of VOC's size the crowded batch is rare, so the median is an ordinary one's.
    ordinary = [case.photos[index % len(case.photos)] for index in range(16_000)]
    crowded = [*ordinary[1:], _with_objects(case.photos, 500)[0]]
    stage = f"Files, augmentation and loss, ordinary batches of {case.batch}"
    change = "one image of 500 objects in the data"
    yield table.Growth(stage, change, seconds(ordinary), seconds(crowded))


def _with_objects(photos: Sequence[Photo], count: int) -> list[Photo]:
    """The photographs with `count` objects each, drawn from those of them all."""
    rng = np.random.default_rng(0)
    boxes = np.concatenate([photo.boxes / ((photo.width, photo.height) * 2) for photo in photos])
    labels = np.concatenate([photo.labels for photo in photos])
    return [
        photo._replace(boxes=boxes[drawn] * ((photo.width, photo.height) * 2), labels=labels[drawn])
        for photo, drawn in zip(
            photos, rng.integers(len(labels), size=(len(photos), count)), strict=True
        )
    ]
