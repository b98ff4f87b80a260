"""Turns a detector and its history into a model file, without optimizer state or paths."""

import contextlib
import json
from typing import Any

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.loading import read_weights
from ssd_jax.inference.scoring import find_trained_on
from ssd_jax.runs import model_files
from ssd_jax.runs.comparison import read_scores
from ssd_jax.runs.model_files import Run
from ssd_jax.runs.privacy import without_paths
from ssd_jax.runs.record import Record, from_json, make_record, read_record
from ssd_jax.runs.trained_on import TrainedOn

_HISTORY = ("config", "reasons", "steps", "data", "category_ids", "reading", "weights_revision")


def content(detector: Detector, run: Run | None, stamp: str, *, half: bool) -> bytes:
    """Returns a model file's bytes. `run` adds how, and on which images, it was trained."""
    weights = {name: as_stored(name, value, half) for name, value in detector.weights.items()}
    record, trained_on = make_record(detector.blueprint, stamp=stamp), TrainedOn()
    if run:
        record |= _history(read_record(run))
        with contextlib.suppress(UserError):  # the file then refuses to be scored, as its run does
            trained_on = find_trained_on(run)
        if (scores := read_scores(run)) and not half and _is_as_trained(detector, run):
            record["scores"] = scores
    record = without_paths(json.loads(json.dumps(record)))[0]
    return model_files.serialize(record, weights, trained_on.digests, trained_on.sketches())


def as_stored(name: str, value: Any, half: bool) -> np.ndarray:
    """Returns a weight as it is stored: with `half`, in float16 if it is a kernel that fits."""
    weight = np.asarray(value)
    if not np.isfinite(weight).all():
        raise UserError(f"The model's {name} is not finite, so nothing was exported.")
    # Vectors are a small share, and a variance may lie outside the range of float16.
    if half and weight.ndim > 1 and np.abs(weight).max() <= np.finfo(np.float16).max:
        return weight.astype(np.float16)
    return weight


def _history(record: Record) -> Record:
    """Returns the parts of a record that describe training, without any that may be a path."""
    if "config" not in record:
        return {}
    history: Record = {name: record[name] for name in _HISTORY if name in record}
    history["source"] = None
    history["reading"] = record["reading"] | {"image_dir": None}
    history["config"] = _without_users_values(record["config"])
    is_named = record.get("weights_revision") or record["config"]["weights"] == model_files.BUILTIN
    if not is_named:  # a file
        history["config"]["weights"] = None
    return history


def _without_users_values(setting: Any) -> Any:
    """Returns a setting without the keyword values of the user's own parts, which may be paths."""
    if not isinstance(setting, dict):
        return setting
    if setting.keys() >= {"call", "source"}:
        return {"call": setting["call"], "keywords": {}, "source": setting["source"]}
    return {name: _without_users_values(value) for name, value in setting.items()}


def _is_as_trained(detector: Detector, run: Run) -> bool:
    """Returns whether a detector has its run's final weights and settings, and so its scores."""
    model, blueprint = read_record(run)["model"], detector.blueprint
    settings = {"detection": blueprint.detection, "preprocess": blueprint.preprocess}
    same = all(from_json(name, model[name], type(now)) == now for name, now in settings.items())
    return same and all(
        np.array_equal(value, detector.weights.get(name, ()))
        for name, value in read_weights(run).items()
    )
