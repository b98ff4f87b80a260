"""The one place where data turns into settings. A value that the user set is never changed."""

import math
from typing import Any, NamedTuple

from ssd_jax.data import Splits, choose_tones
from ssd_jax.metrics.caps import most_objects
from ssd_jax.models import DetectionSettings
from ssd_jax.training.config import Config
from ssd_jax.training.settings import with_settings


class Choice(NamedTuple):
    """A setting's value, and why."""

    value: Any
    reason: str


Plan = dict[str, Choice]  # by the setting's name, such as "detection.max_detections"


def plan(config: Config, splits: Splits) -> Plan:
    """The settings that `config` leaves to the data. A run stores them, and resumes with them."""
    return _length(config, splits) | _caps(config, splits) | _tones(config, splits)


def follow(config: Config, choices: Plan) -> Config:
    """The complete config."""
    return with_settings(config, {name: choice.value for name, choice in choices.items()})


def _length(config: Config, splits: Splits) -> Plan:
    if config.steps:
        return {}
    images = len(splits.train)
    steps = math.ceil(config.epochs * images / config.batch_size)
    if steps < config.min_steps:
        epochs = config.min_steps * config.batch_size / images
        reason = f"the shortest run, {epochs:,.1f} epochs of {images:,} images"
        return {"steps": Choice(config.min_steps, reason)}
    return {"steps": Choice(steps, f"{config.epochs:g} epochs of {images:,} images")}


def _tones(config: Config, splits: Splits) -> Plan:
    if config.tones or not (tones := choose_tones(splits.train)):
        return {}
    return {"tones": Choice(tones, "the range of the training pictures with more than 8 bits")}


def _caps(config: Config, splits: Splits) -> Plan:
    most = most_objects([*splits.train, *splits.test])
    own = config.detection.changes_from(DetectionSettings())
    return {
        f"detection.{name}": Choice(cap, f"the most crowded image has {most:,} objects")
        for name, cap in config.detection.room_for(most).items()
        if name not in own
    }
