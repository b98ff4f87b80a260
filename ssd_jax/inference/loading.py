"""Opens a run's folder, or a model file, as a `Detector`."""

import logging
import os
from collections.abc import Mapping
from typing import Protocol

from ssd_jax.core.errors import UserError
from ssd_jax.inference.detector import Detector, Precision
from ssd_jax.models import DetectionSettings
from ssd_jax.models.network import Weights
from ssd_jax.runs import checkpoints, model_files
from ssd_jax.runs.record import Parts, read_blueprint, read_record

log = logging.getLogger(__name__)


class HasModel(Protocol):
    """The parts of a training config that loading needs."""

    @property
    def parts(self) -> Parts: ...
    @property
    def detection(self) -> DetectionSettings: ...


def open_detector(
    run: str | os.PathLike[str],
    config: HasModel | None = None,
    *,
    step: int | None = None,
    precision: Precision = "float32",
    detection: Mapping[str, float] | None = None,
) -> Detector:
    """Returns the detector of a run or a model file. `ssd_jax.load` describes the arguments."""
    blueprint = read_blueprint(run, config.parts if config else None)
    stored = read_record(run).get("config", {}).get("detection") or vars(blueprint.detection)
    asked = config.detection.given() if config else {}
    changes = {name: value for name, value in asked.items() if value != stored.get(name, value)}
    changes |= detection or {}
    if changes:
        log.info("Detecting with %s", ", ".join(f"{key}={to}" for key, to in changes.items()))
    try:
        blueprint = blueprint.with_detection(**changes)
    except (TypeError, ValueError) as error:
        raise UserError(str(error)) from None
    return Detector(blueprint, read_weights(run, step), precision)


def read_weights(run: str | os.PathLike[str], step: int | None = None) -> Weights:
    """Returns the weights of a model file, or of a run's checkpoint, by default its newest."""
    if step is None and model_files.is_model_file(run):
        return model_files.read_weights(run)
    checkpoint = checkpoints.restore(run, step)
    if checkpoint is None:
        raise UserError(f"{run} has no checkpoint yet. Run its train command again.")
    if step is None and checkpoint.step < (steps := read_record(run).get("steps", 0)):
        log.warning("Using the weights of step %d, out of %d.", checkpoint.step, steps)
    return checkpoint.weights
