"""Scores a detector on labelled images, and leaves out those that its run was trained on."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from ssd_jax.core.errors import UserError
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
from ssd_jax.data.reading import Source
from ssd_jax.devices import from_every_host
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.overlaps import hidden_by_other_classes, same_object
from ssd_jax.inference.prediction import SCORING_THRESHOLD
from ssd_jax.metrics import Scores, score
from ssd_jax.metrics.coco import COCO_MAX_DETECTIONS
from ssd_jax.models import Blueprint
from ssd_jax.runs.model_files import BUILTIN, is_model_file
from ssd_jax.runs.record import TRAINED_ON, Record, is_run, read_record
from ssd_jax.runs.trained_on import TrainedOn, find_splits, read_trained_on

log = logging.getLogger(__name__)


def open_on_all_hosts(source: Source, options: ReadOptions) -> Dataset:
    """Returns the data set as `open_dataset` does, but each host checks a share of the images."""

    def scan(images: Sequence[ImageSource]) -> list[ImageFacts]:
        hosts = jax.process_count()
        shares = from_every_host(scan_images(images[jax.process_index() :: hosts]))
        return [ImageFacts(*shares[i % hosts][i // hosts]) for i in range(len(images))]

    return open_dataset(source, options, scan=scan)


def predict_and_score(
    detector: Detector, examples: Sequence[Example], classes: Sequence[str], *, coco: bool = True
) -> tuple[list[Prediction], Scores]:
    """Returns each example's detections and their scores. Classes are paired by name."""
    share = examples[jax.process_index() :: jax.process_count()]
    quiet = True if jax.process_index() else None
    found = detector.stream(share, threshold=0)
    progress = tqdm(found, "Scoring", len(share), leave=False, unit="image", disable=quiet)
    own: list[Prediction] = [prediction for _, prediction in progress]
    predictions = _of_all_hosts(own, len(examples), detector)
    scores = score_predictions(predictions, detector.blueprint, examples, classes, coco=coco)
    return [image.prediction for image in scores.images], scores


def score_predictions(
    found: Sequence[Prediction],
    blueprint: Blueprint,
    examples: Sequence[Example],
    classes: Sequence[str],
    *,
    coco: bool = True,
) -> Scores:
    """Returns the scores of a detector's predictions, with its own threshold and caps."""
    settings, shown, hidden = blueprint.detection, blueprint.threshold, None
    if (same := same_object(settings)) is not None and shown > SCORING_THRESHOLD:
        hidden = [hidden_by_other_classes(prediction, same) for prediction in found]
    cap = COCO_MAX_DETECTIONS if settings.fixed_caps else None
    return score(
        examples, classes, found, max_detections=cap, coco=coco, threshold=shown, hidden=hidden
    )


def _of_all_hosts(own: list[Prediction], count: int, detector: Detector) -> list[Prediction]:
    """Returns the predictions of all hosts, in the order of the `count` examples.

    Hosts can only exchange arrays of one shape, so each image's rows are padded with label 0.
    """
    if (hosts := jax.process_count()) == 1:
        return own
    most = max(from_every_host(max((len(found.scores) for found in own), default=0)))
    rows = np.zeros((-(-count // hosts), max(most, 1), 6), "f4")
    for image, found in zip(rows, own, strict=False):
        image[: len(found.scores)] = np.column_stack([found.boxes, found.labels, found.scores])
    images = np.concatenate(multihost_utils.process_allgather(rows).swapaxes(0, 1))[:count]
    real = (image[image[:, 4] > 0] for image in images)
    return [Prediction(r[:, :4], r[:, 4].astype(int), r[:, 5], detector.classes) for r in real]


def held_out(examples: Sequence[Example], trained_on: TrainedOn) -> list[Example]:
    """Returns the examples that are neither training images of a run nor copies of them."""
    kept = trained_on.unseen(examples)
    if len(kept) < len(examples):
        log.warning(
            "%d of the images are not scored: the model was trained on them or on their copies.",
            len(examples) - len(kept),
        )
    return kept


def find_trained_on(
    run: str | os.PathLike[str], dataset: Dataset | None = None, *, own_split: bool = False
) -> TrainedOn:
    """Returns the fingerprints of the images that a run was trained on.

    They come from the run's files. If those lack them, they are computed from the run's data.

    Args:
        run: A run's folder, or a model file.
        dataset: The data at hand, which may be the run's own.
        own_split: Whether the run's own held-out split is to be scored. Copies were taken out of
            that split when the run began, so the stored digests are enough.
    """
    record, stored = read_record(run), read_trained_on(run)
    if "data" not in record or (stored is not None and (stored.pictures or own_split)):
        # An imported run's images are unknown.
        return (stored or TrainedOn()).sharpened(dataset.examples if dataset else ())
    digests = stored.digests if stored else frozenset()
    for data in _own_data(record, dataset):
        if splits := find_splits(run, data):
            parent = record.get("init") or (record.get("fork") or {}).get("run")
            parent = BUILTIN if record["config"]["weights"] == BUILTIN else parent
            if not parent or (stored and parent != BUILTIN):
                return TrainedOn(digests).plus(splits.train)
            if is_model_file(parent) or is_run(parent):
                return find_trained_on(parent, dataset).plus(splits.train)
    if stored is None:
        raise UserError(
            f"{run} has lost {TRAINED_ON}, and the data that it learned from has changed or is not"
            " at hand, so a score might count its training images. Put that file back or, if"
            " none of them is scored here, an empty one."
        )
    if stored.digests:
        log.warning(
            "%s has no sketches of its training images, so it cannot recognize those that were"
            " saved again, resized or flipped.",
            run,
        )
    return stored


def _own_data(record: Record, dataset: Dataset | None) -> Iterator[Dataset]:
    """Yields the data sets that may be the run's own: the one at hand, then the recorded one."""
    if dataset:
        yield dataset
    if record["source"]:
        with contextlib.suppress(UserError):
            yield open_on_all_hosts(record["source"], ReadOptions(**record["reading"]))
