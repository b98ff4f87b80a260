"""Scoring a detector on labelled images, with every device of every host."""

import logging
from collections.abc import Collection, Sequence

import jax
from tqdm import tqdm

from ssd_jax.core.structs import Prediction
from ssd_jax.data import (
    Dataset,
    Example,
    ImageFacts,
    ImageSource,
    ReadOptions,
    open_dataset,
    scan_images,
)
from ssd_jax.devices import from_every_host
from ssd_jax.inference.detector import Detector
from ssd_jax.metrics import Scores, pair_classes, score
from ssd_jax.metrics.caps import COCO_MAX_DETECTIONS, coco_cap, most_objects

log = logging.getLogger(__name__)


def open_on_all_hosts(source: str | Dataset, options: ReadOptions) -> Dataset:
    """`open_dataset`, with each host checking only its share of the images."""

    def scan(images: Sequence[ImageSource]) -> list[ImageFacts]:
        hosts = jax.process_count()
        shares = from_every_host(scan_images(images[jax.process_index() :: hosts]))
        return [ImageFacts(*shares[i % hosts][i // hosts]) for i in range(len(images))]

    return open_dataset(source, options, scan=scan)


def held_out(examples: Sequence[Example], trained_on: Collection[str]) -> list[Example]:
    """The examples whose picture is not among the digests that a run has trained on."""
    kept = [example for example in examples if example.digest not in trained_on]
    if len(kept) < len(examples):
        log.warning(
            "%d of the images are not scored: the model was trained on them.",
            len(examples) - len(kept),
        )
    return kept


def evaluate(
    detector: Detector, examples: Sequence[Example], classes: Sequence[str], *, coco: bool = True
) -> Scores:
    """Scores each example once. The detector's classes pair with `classes` by name."""
    return predict_and_score(detector, examples, classes, coco=coco)[1]


def predict_and_score(
    detector: Detector, examples: Sequence[Example], classes: Sequence[str], *, coco: bool = True
) -> tuple[list[Prediction], Scores]:
    """`evaluate`, with each example's detections as they were scored."""
    blueprint = detector.blueprint.with_room_for(most_objects(examples))
    if blueprint is not detector.blueprint:
        detector = Detector(blueprint, detector.weights)
    quiet = True if jax.process_index() else None
    progress = tqdm(
        detector.predict_examples(examples),
        "Scoring",
        len(examples),
        leave=False,
        unit="image",
        disable=quiet,
    )
    cap = COCO_MAX_DETECTIONS if blueprint.detection.fixed_caps else coco_cap(examples)
    predictions = pair_classes(list(progress), classes)
    return predictions, score(examples, classes, predictions, max_detections=cap, coco=coco)
