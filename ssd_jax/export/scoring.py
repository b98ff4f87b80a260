"""Measures the AP of an exported file, by running that file on the run's held-out images."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from ssd_jax.core.structs import Prediction
from ssd_jax.data import Dataset, Example, Splits, choose_splits
from ssd_jax.data.prefetch import prefetch
from ssd_jax.export import safetensors
from ssd_jax.export.check import Runner, by_image
from ssd_jax.export.files import ExportOptions, format_of
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.inputs import full_batches, pixels_of
from ssd_jax.inference.scoring import (
    find_trained_on,
    held_out,
    predict_and_score,
    score_predictions,
)
from ssd_jax.metrics import Scores
from ssd_jax.models import Blueprint
from ssd_jax.runs.model_files import Run, read_weights
from ssd_jax.runs.trained_on import find_splits


def splits_of(run: Run, dataset: Dataset) -> Splits:
    """Returns the run's own splits, or else the data's, with no training image in `test`."""
    own = find_splits(run, dataset)
    splits = own or choose_splits(dataset)
    unseen = held_out(splits.test, find_trained_on(run, dataset, own_split=bool(own)))
    return dataclasses.replace(splits, test=unseen)


def score_file(
    path: Path,
    form: ExportOptions,
    detector: Detector,
    examples: Sequence[Example],
    classes: Sequence[str],
) -> Scores:
    """Returns the scores of a file that was exported from `detector`."""
    if format_of(path) is safetensors:
        return predict_and_score(detector.with_weights(read_weights(path)), examples, classes)[1]
    blueprint = form.shaped(detector.blueprint)
    run = format_of(path).load(path.read_bytes())
    # A batch needs images of one size, and XLA would compile StableHLO anew for each size.
    resized = path.suffix.lower() != ".onnx" or bool(form.batch) or form.is_partial
    found = list(predictions(run, form, blueprint, examples, resized))
    return score_predictions(found, blueprint, examples, classes)


def predictions(
    run: Runner,
    form: ExportOptions,
    blueprint: Blueprint,
    examples: Sequence[Example],
    resized: bool,
) -> Iterator[Prediction]:
    """Yields the detections of a loaded ONNX or StableHLO file for each example.

    With `resized`, the file is given images that are already of the network's size. Where it leaves
    out decoding or suppression, the blueprint's own is used.
    """

    def load(example: Example) -> np.ndarray:
        """Returns an example's image in the type and the layout that the exported model takes."""
        pixels = pixels_of(example, blueprint.preprocess.tones)
        if resized:
            pixels = blueprint.preprocess.apply(pixels)
        if form.is_partial:
            return np.asarray(pixels.transpose(2, 0, 1) if form.fixed else pixels, np.float32)
        if tones := blueprint.preprocess.tones:  # values that the file turns into these levels
            return (tones[0] + pixels * float(tones[1] - tones[0]) / 255).astype(np.float32)
        return pixels.round().astype(np.uint8)

    inputs = prefetch(load, examples, ahead=4)
    if form.batch or form.is_partial:
        stacks = full_batches(inputs, form.batch or 1)
        results = (one for stack, _ in stacks for one in by_image(run(stack)))
    else:
        results = (run(image) for image in inputs)
    if form.fixed:  # which has decoded its outputs already
        blueprint = dataclasses.replace(blueprint, decoder=lambda o, _: (o["boxes"], o["scores"]))
    detect = jax.jit(blueprint.detect)
    progress = tqdm(examples, "Scoring the file", leave=False, unit="image", disable=None)
    for example, found in zip(progress, results, strict=False):
        if form.is_partial:
            found = jax.device_get(detect(found))._asdict()
        valid = found.get("valid", ...)
        boxes, labels, scores = (found[name][valid] for name in ("boxes", "labels", "scores"))
        if resized and not form.is_partial:  # the boxes are in the resized image's pixels
            boxes = boxes / (blueprint.preprocess.size[::-1] * 2)
        if resized:
            boxes = blueprint.preprocess.invert(boxes, (example.height, example.width))
        yield Prediction(boxes, labels, scores, blueprint.classes)
