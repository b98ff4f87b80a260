"""The plan: the one step that turns the data and the machine into a complete config.

A setting is left to the plan if its value is "auto", or None for `steps` and `tones`. Any other
value is never changed. Code that runs after the plan never meets "auto".
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ssd_jax.data import Splits, choose_tones
from ssd_jax.data.prefetch import usable_cores
from ssd_jax.data.sizes import Labelled
from ssd_jax.devices import fast_dtype, from_every_host
from ssd_jax.inference.overlaps import cross_class_pairs
from ssd_jax.metrics.coco import most_objects
from ssd_jax.models.blueprint import USUAL_CAPS
from ssd_jax.runs.record import Record
from ssd_jax.training.config import USUAL_INPUT, Config
from ssd_jax.training.mirrors import find_mirrored
from ssd_jax.training.scale import choose_image_size, choose_picture_size
from ssd_jax.training.settings import open_value, setting, with_settings

LEAST_EPOCHS = 2
IMAGES_A_CORE, MOST_CORES = 5_600, 8  # about nine minutes; a small batch uses no more cores well
MOST_HIDDEN = 0.02  # the share of a class that one_class_each may hide, which allows for slips

# What each automatic setting becomes if nothing calls for another value, in the order of choosing.
_USUAL: Mapping[str, Any] = {
    "precision": "float32",
    "image_size": USUAL_INPUT,
    "batch_size": 4,
    **{f"detection.{name}": cap for name, cap in USUAL_CAPS.items()},
    "tones": None,
    "picture_size": None,
    "augment.flip": True,
    "mosaic.share": 0.6,
    "mosaic.start": 0.6,
    "detection.one_class_each": False,
    "threshold": None,  # it is then fitted after training, and is a result
    "epochs": Config.epochs,
    "steps": None,
}
USUAL_REASON = "the usual value"  # which is stored, but not printed
_KEPT_BY_A_FORK = ("batch_size", "tones", "picture_size", "augment.flip")

Choice = tuple[Any, str]  # a value, and the reason for it


class Plan(NamedTuple):
    """A complete config, and the reason for each setting that was chosen, by its dotted name."""

    config: Config
    reasons: Mapping[str, str]

    @property
    def choices(self) -> dict[str, Choice]:
        """The choices that are worth telling the user."""
        notable = {name: why for name, why in self.reasons.items() if why != USUAL_REASON}
        return {name: (setting(self.config, name), why) for name, why in notable.items()}


class Budget(NamedTuple):
    """How large a batch and how long a run suit this kind of machine, in images of 320×320."""

    machine: str
    batch_size: int
    epochs: int  # after which a small data set gains little more
    images: int  # that train in some minutes


def plan(
    config: Config,
    splits: Splits,
    classes: Sequence[str],
    *,
    forked: Record | None = None,
    measure_length: Callable[[Config], Choice] | None = None,
) -> Plan:
    """Returns the config with a value for every automatic setting, and the reasons.

    Args:
        config: The user's config.
        splits: The images to train on and to score.
        classes: The data's class names.
        forked: The record of the run that this one forks, whose batch size and images it keeps.
        measure_length: Returns the steps that fit the `minutes` of an otherwise complete config.
    """
    planner, reasons = _Planner(config, splits, classes, machine_budget()), {}
    for name in automatic_settings(config):
        if forked and _fork_keeps(forked, name):
            choice = setting(forked["config"], name), forked["reasons"].get(name, USUAL_REASON)
        else:
            choice = planner.choose(name, config) or (_USUAL[name], USUAL_REASON)
        config, reasons[name] = with_settings(config, {name: choice[0]}), choice[1]
    if config.minutes and measure_length:
        steps, reasons["steps"] = measure_length(config)
        config = with_settings(config, {"steps": steps})
    return Plan(config, reasons)


def _fork_keeps(parent: Record, name: str) -> bool:
    """Returns whether a fork takes its parent's value for this automatic setting."""
    was_given = name not in (*parent["reasons"], "precision", "epochs", "steps")
    is_stored = setting(parent["config"], name, ...) is not ...
    return is_stored and (name in _KEPT_BY_A_FORK or was_given)


def stored_plan(config: Config, record: Record) -> Plan:
    """Returns the config with a run's stored values for its automatic settings, and the reasons.

    Only the values that the run's own plan chose are taken. A run with a typed batch size, for
    example, is not the run that the same command without it asks for.
    """
    stored, reasons = record.get("config", {}), record.get("reasons", {})
    values = {name: setting(stored, name) for name in automatic_settings(config) if name in reasons}
    sizes = values.get("image_size"), config.image_size, config.size
    if setting(stored, "image_size") not in sizes:
        values.pop("picture_size", None)  # it may be too small for this input
    if "precision" in values:  # the run may have moved to other devices
        values["precision"] = fast_dtype()
    if config.preprocess.window and values.get("image_size", 0) > min(config.preprocess.size):
        del values["image_size"]  # which is too large for this picture_size
    return Plan(with_settings(config, values), reasons)


def without_data(config: Config) -> Config:
    """Returns the config with the usual value for each automatic setting, for lack of data."""
    usual = {**_USUAL, "precision": fast_dtype()}
    return with_settings(config, {name: usual[name] for name in automatic_settings(config)})


def automatic_settings(config: Config) -> list[str]:
    """Returns the dotted names of the settings that the config leaves to the plan."""
    return [name for name in _USUAL if setting(config, name, ...) == open_value(name)]


def machine_budget() -> Budget:
    """Returns the budget by the kind of machine, not by a timing, so that a command repeats."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return Budget(device.device_kind, batch_size=16, epochs=60, images=100_000)
    cores = min(*from_every_host(usable_cores()), MOST_CORES)
    name = f"{cores} CPU core{'s' * (cores > 1)}"
    return Budget(name, _USUAL["batch_size"], epochs=30, images=IMAGES_A_CORE * cores)


def _cost(config: Config) -> float:
    """Returns how many of a budget's images one of this config's counts for."""
    return max(math.prod(config.size) / USUAL_INPUT**2, 1)


class _Planner(NamedTuple):
    """A rule for each automatic setting. A rule that returns None leaves the usual value."""

    asked: Config
    splits: Splits
    classes: Sequence[str]
    budget: Budget

    def choose(self, name: str, config: Config) -> Choice | None:
        """Returns the choice for a setting, given a config in which all earlier ones are made."""
        field = name.rpartition(".")[2]
        return self.cap(config, field) if field in USUAL_CAPS else getattr(self, field)(config)

    def precision(self, _: Config) -> Choice | None:
        fastest = fast_dtype()
        return (fastest, f"{self.budget.machine} has it") if fastest != "float32" else None

    def image_size(self, config: Config) -> Choice | None:
        if not config.priors.in_pixels:
            return None
        image = config.preprocess.window and config.preprocess.size
        side, reason = choose_image_size(self.splits.train, image)
        return (side, reason) if side != USUAL_INPUT else None

    def batch_size(self, config: Config) -> Choice | None:
        parts, most = jax.device_count() * config.accumulate, self.budget.batch_size
        size = min(max(round(most / _cost(config) / parts), 1) * parts, most)
        return (size, f"it suits {self.budget.machine}") if size != _USUAL["batch_size"] else None

    def cap(self, config: Config, field: str) -> Choice | None:
        most = most_objects([*self.splits.train, *self.splits.test])
        cap, reason = config.detection.caps_for(most)[field], "the most crowded image has"
        return (cap, f"{reason} {most:,} objects") if cap > USUAL_CAPS[field] else None

    def tones(self, _: Config) -> Choice | None:
        tones = choose_tones(self.splits.train)
        return tones and (tones, "the range of the training images with more than 8 bits")

    def picture_size(self, config: Config) -> Choice | None:
        if not config.priors.in_pixels:
            return None
        return choose_picture_size(self.splits.train, config.size)

    def flip(self, config: Config) -> Choice:
        if not (found := find_mirrored(self.splits.train, config.tones)):
            return True, "no class looks like the mirror image of another"
        name, other = self.classes[found.label - 1], self.classes[found.other - 1]
        return False, f"mirroring makes {found.share:.0%} of {name} look like {other}"

    def share(self, config: Config) -> Choice:
        windows_across = np.divide(config.preprocess.size, config.size)[::-1]
        sides = Labelled.of(self.splits.train).shares * windows_across
        if (span := np.median(np.sqrt(sides.prod(axis=1)))) > 0.5:
            reason = f"the usual object spans {span:.0%} of the input, and would not fit a quarter"
            return 0.0, reason
        return _USUAL["mosaic.share"], "the usual object fits a quarter of the input"

    def start(self, config: Config) -> Choice | None:
        if config.mosaic.share or config.preprocess.window:
            return None
        return 1.0, "without mosaics or windows, smaller images would show no more objects"

    def one_class_each(self, config: Config) -> Choice | None:
        """Shows one class for each object, unless the ground truth has riders on bicycles."""
        if len(self.classes) < 2:
            return None
        counts, overlapping = np.zeros((2, len(self.classes) + 1))
        for example in self.splits.train:
            boxes, labels = example.trained_objects()
            rows = np.unique(cross_class_pairs(boxes, labels, config.detection.nms_threshold))
            np.add.at(counts, labels, 1)
            np.add.at(overlapping, labels[rows], 1)
        shares = overlapping / counts.clip(1)
        if shares.max() <= MOST_HIDDEN:
            return True, "objects of different classes hardly ever share a box"
        name = self.classes[shares.argmax() - 1]
        return False, f"{shares.max():.0%} of {name} share a box with another class"

    def threshold(self, _: Config) -> None:
        """Leaves it open, because only the trained detector can tell."""

    def epochs(self, config: Config) -> Choice | None:
        if config.steps or config.minutes:
            return None
        windows_in_an_image = math.prod(config.preprocess.size) / math.prod(config.size)
        affordable = max(self.budget.images / _cost(config) / len(self.splits.train), LEAST_EPOCHS)
        return min(affordable, self.budget.epochs * windows_in_an_image), USUAL_REASON

    def steps(self, config: Config) -> Choice:
        images = len(self.splits.train)
        steps = math.ceil(config.epochs * images / config.batch_size)
        if steps < config.min_steps:
            epochs = config.min_steps * config.batch_size / images
            return config.min_steps, f"the shortest run, {epochs:,.1f} epochs of {images:,} images"
        reason = f"{round(config.epochs, 1):g} epochs of {images:,} images"
        if self.asked.epochs == "auto":
            reason += f", for {self.budget.machine}; --minutes sets another length"
        return steps, reason
