"""The one place where data turns into settings. A value that the user set is never changed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssd_jax.data import Splits, choose_tones
from ssd_jax.data.mosaic import USUAL_SHARE
from ssd_jax.metrics.caps import most_objects
from ssd_jax.models import DetectionSettings
from ssd_jax.runs.parts import tuples
from ssd_jax.training.config import Config
from ssd_jax.training.exclusion import MOST_HIDDEN, most_shared
from ssd_jax.training.machine import FIXED_WITH, LARGER, Machine, is_as_shipped, this_machine
from ssd_jax.training.mirrors import find_mirrored
from ssd_jax.training.scale import choose_scale, choose_start
from ssd_jax.training.settings import MODEL, stored_part, with_settings

LEAST_EPOCHS = 2


class Choice(NamedTuple):
    """A setting's value, and why."""

    value: Any
    reason: str


Plan = dict[str, Choice]  # by the setting's name, such as "detection.max_detections"


def plan(
    config: Config, splits: Splits, classes: Sequence[str], forked: Plan | None = None
) -> Plan:
    """The settings that `config` leaves to the data. A run stores them, and resumes with them.

    A fork keeps what its run's plan, `forked`, chose for the machine, and the pictures' size.
    """
    machine = this_machine()
    choices = _larger(config, machine) if forked is None else _as_large_as(config, forked)
    config = follow(config, choices)
    choices |= _caps(config, splits) | _tones(config, splits)
    config = follow(config, choices)
    choices |= _scale(config, splits, classes, forked or {}) | _flips(config, splits, classes)
    config = follow(config, choices)
    choices |= _mosaic(config, splits) | _start(config, splits, classes)
    choices |= _length(config, splits, machine)
    return choices | _exclusion(config, splits, classes)


def stored_plan(record: Mapping[str, Any]) -> Plan:
    """The plan of a run, with the parts that it chose as callables again."""

    def value(stored: Any) -> Any:
        if isinstance(stored, dict) and not (stored := stored_part(stored)):
            raise ValueError("its plan names a part that is not the package's")
        return tuples(stored)

    return {
        name: Choice(value(c["value"]), c["reason"]) for name, c in record.get("plan", {}).items()
    }


def settled(config: Config, stored: Mapping[str, Any]) -> Config:
    """Where a run's `stored` settings fix what `config` leaves to the plan, they hold."""
    own = {"picture_size": config.picture_size, "threshold": config.threshold}
    fixed = {name: tuples(stored[name]) for name in own if own[name] == "auto"}
    if getattr(config.augment, "flip", None) == "auto":
        fixed["augment.flip"] = stored["augment"]["keywords"].get("flip", "auto")
    if config.detection.one_class_each == "auto":
        fixed["detection.one_class_each"] = stored["detection"].get("one_class_each", False)
    left_open = (name for name, value in vars(config.mosaic).items() if value == "auto")
    fixed |= {f"mosaic.{name}": stored["mosaic"][name] for name in left_open}
    return with_settings(config, fixed)


def shown(value: Any) -> Any:
    """A chosen value as text and JSON can hold it.

    >>> shown(LARGER["model"]["head"]), shown(16)
    ('SharedHead(depth=1)', 16)
    """
    if not callable(value):
        return value
    keywords = ", ".join(f"{key}={to}" for key, to in getattr(value, "keywords", {}).items())
    return getattr(value, "func", value).__name__ + f"({keywords})" * bool(keywords)


def follow(config: Config, choices: Plan) -> Config:
    """The complete config."""
    return with_settings(config, {name: choice.value for name, choice in choices.items()})


def _larger(config: Config, machine: Machine) -> Plan:
    """The parts of a model must suit one another, so they grow together or not at all."""
    return {
        name: Choice(value, f"a larger {group}, for {machine.name}")
        for group in machine.affords
        if group in config.grow and is_as_shipped(config, *LARGER[group], *FIXED_WITH[group])
        for name, value in LARGER[group].items()
    }


def _as_large_as(config: Config, forked: Plan) -> Plan:
    names = (name for group in config.grow for name in LARGER[group] if name not in MODEL)
    return {name: forked[name] for name in names if name in forked and is_as_shipped(config, name)}


def _length(config: Config, splits: Splits, machine: Machine) -> Plan:
    if config.steps:
        return {}
    images, epochs, limit = len(splits.train), config.epochs, ""
    if epochs == "auto":
        windows = math.prod(config.preprocess.size) / math.prod(config.size)  # in a picture
        epochs = min(max(machine.images / images, LEAST_EPOCHS), machine.epochs * windows)
        limit = f", for {machine.name}; --minutes sets another length"
    steps = math.ceil(epochs * images / config.batch_size)
    if steps < config.min_steps:
        epochs = config.min_steps * config.batch_size / images
        reason = f"the shortest run, {epochs:,.1f} epochs of {images:,} images"
        return {"steps": Choice(config.min_steps, reason)}
    return {"steps": Choice(steps, f"{round(epochs, 1):g} epochs of {images:,} images{limit}")}


def _tones(config: Config, splits: Splits) -> Plan:
    if config.tones or not (tones := choose_tones(splits.train)):
        return {}
    return {"tones": Choice(tones, "the range of the training pictures with more than 8 bits")}


def _scale(config: Config, splits: Splits, classes: Sequence[str], forked: Plan) -> Plan:
    if config.picture_size != "auto" or not config.priors.in_pixels:
        return {}
    kept = forked.get("picture_size")
    return {"picture_size": kept or Choice(*choose_scale(splits.train, classes, config.size))}


def _mosaic(config: Config, splits: Splits) -> Plan:
    if config.mosaic.share != "auto":
        return {}
    boxes = np.concatenate([example.trained_objects()[0] for example in splits.train])
    sides = (boxes[:, 2:] - boxes[:, :2]) * np.divide(config.preprocess.size, config.size)[::-1]
    if (span := np.median(np.sqrt(sides.prod(axis=1)))) > 0.5:
        reason = f"the usual object spans {span:.0%} of the input, and would not fit a quarter"
        return {"mosaic.share": Choice(0.0, reason)}
    return {"mosaic.share": Choice(USUAL_SHARE, "the usual object fits a quarter of the input")}


def _start(config: Config, splits: Splits, classes: Sequence[str]) -> Plan:
    if config.mosaic.start != "auto" or not config.preprocess.window:
        return {}
    start = choose_start(splits.train, classes, config.preprocess.size)
    return {"mosaic.start": Choice(*start)}


def _flips(config: Config, splits: Splits, classes: Sequence[str]) -> Plan:
    if getattr(config.augment, "flip", None) != "auto":
        return {}
    if not (found := find_mirrored(splits.train, config.tones)):
        return {"augment.flip": Choice(True, "no class looks like the mirror image of another")}
    name, other = classes[found.label - 1], classes[found.other - 1]
    reason = f"mirroring makes {found.share:.0%} of {name} look like {other}"
    return {"augment.flip": Choice(False, reason)}


def _exclusion(config: Config, splits: Splits, classes: Sequence[str]) -> Plan:
    if config.detection.one_class_each != "auto" or len(classes) < 2:
        return {}
    label, share = most_shared(splits.train, config.detection.nms_threshold)
    if share <= MOST_HIDDEN:
        choice = Choice(True, "objects of different classes hardly ever share a box")
    else:
        choice = Choice(
            False, f"{share:.0%} of {classes[label - 1]} share a box with another class"
        )
    return {"detection.one_class_each": choice}


def _caps(config: Config, splits: Splits) -> Plan:
    most = most_objects([*splits.train, *splits.test])
    own = config.detection.changes_from(DetectionSettings())
    return {
        f"detection.{name}": Choice(cap, f"the most crowded image has {most:,} objects")
        for name, cap in config.detection.room_for(most).items()
        if name not in own
    }
