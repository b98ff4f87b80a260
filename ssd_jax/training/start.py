"""A run's first weights: a pretrained backbone's, or another run's."""

import dataclasses
import logging
import math
import os
from typing import NamedTuple

import jax
import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data import printable
from ssd_jax.inference.loading import open_detector
from ssd_jax.models import Blueprint, Network
from ssd_jax.models.network import Weights
from ssd_jax.training.config import Config
from ssd_jax.training.settings import with_settings
from ssd_jax.weights.pretrained import load_backbone

log = logging.getLogger(__name__)


class Start(NamedTuple):
    """A detector before its first step."""

    blueprint: Blueprint
    weights: Weights
    revision: str | None = None  # of a backbone from Hugging Face


def from_backbone(config: Config, classes: tuple[str, ...]) -> Start:
    """The config's detector, with fresh weights on top of its pretrained backbone."""
    network = Network(config.blueprint(classes))
    if config.weights is None:
        if config.frozen_stages:
            raise UserError(
                "Without pretrained weights, frozen stages would stay random. Set"
                " --config.frozen_stages=0 --config.frozen_batch_norm=False."
            )
        log.info("Start: random weights")
        return Start(network.blueprint, _fresh(config, network, {}))
    log.info("Start: the backbone from %s", config.weights)
    backbone = load_backbone(network, config.weights, config.weights_channels)
    blueprint = dataclasses.replace(network.blueprint, normalization=backbone.normalization)
    return Start(blueprint, _fresh(config, network, backbone.weights), backbone.revision)


def with_model_of(config: Config, blueprint: Blueprint) -> Config:
    """Weights only work with the network, priors and preprocessing that they learned with."""
    kept = ("backbone", "neck", "head", "priors", "variances")
    preprocess = blueprint.preprocess
    inputs = {"image_size": preprocess.window or preprocess.size, "antialias": preprocess.antialias}
    model = {name: getattr(blueprint, name) for name in kept}
    return with_settings(config, model | inputs | {"weights": None})


def from_run(config: Config, classes: tuple[str, ...], run: str | os.PathLike[str]) -> Start:
    """Another run's detector for these classes. Those of the same name keep their head weights."""
    old = open_detector(run, config)
    blueprint = dataclasses.replace(
        config.blueprint(classes), normalization=old.blueprint.normalization
    )
    network, stored = Network(blueprint), jax.device_get(old.weights)
    shared = {
        name: value
        for name, value in stored.items()
        if network.shapes.get(name) == value.shape and name not in network.class_weights
    }
    weights = _fresh(config, network, shared)
    kept = [name for name in classes if name in old.classes]
    to_labels, from_labels = (
        [0] + [1 + names.index(n) for n in kept] for names in (classes, old.classes)
    )
    for name in network.class_weights:
        old_values = _by_class(stored[name], old.classes)
        _by_class(weights[name], classes)[..., to_labels] = old_values[..., from_labels]
    log.info("Start: %s, with its network, priors, image_size and normalisation", run)
    log.info("  classes that keep their weights: %s", printable(", ".join(kept) or "none"))
    fresh = [name for name in classes if name not in kept]
    log.info("  classes that start fresh: %s", printable(", ".join(fresh) or "none"))
    return Start(blueprint, weights)


def _fresh(config: Config, network: Network, given: Weights) -> Weights:
    # The steps fold their own numbers into the seed's key, and never reach this one.
    key = jax.random.fold_in(jax.random.key(config.seed), 2**31)
    weights = {name: np.array(value) for name, value in network.init(key, given).items()}
    if config.object_prior is not None:
        # Nearly every prior is background: starting there spares the steps that would learn it.
        for name in (name for name in network.class_weights if name.endswith(".bias")):
            _by_class(weights[name], network.blueprint.classes)[:, 1:] += math.log(
                config.object_prior
            )
    return weights


def _by_class(values: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    """A view of a class head's weights whose last two axes are (prior, label)."""
    if values.shape[-1] % (len(classes) + 1):
        raise UserError("A head must give as many channels as its `outputs` argument says.")
    return values.reshape(*values.shape[:-1], -1, len(classes) + 1)
