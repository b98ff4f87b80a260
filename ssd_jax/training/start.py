"""What a run starts from: a pretrained backbone, another run's weights, or a fork's checkpoint."""

import dataclasses
import logging
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data import printable
from ssd_jax.inference.loading import read_weights
from ssd_jax.models import Blueprint, MobileNetV3, Network
from ssd_jax.models.network import Weights
from ssd_jax.models.preprocess import PictureSizes
from ssd_jax.ports import fetched
from ssd_jax.runs import checkpoints, record
from ssd_jax.runs.checkpoints import Checkpoint
from ssd_jax.runs.differences import differences
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.model_files import BUILTIN, Run, is_model_name
from ssd_jax.runs.parts import describe
from ssd_jax.training.config import Config
from ssd_jax.training.inputs import Inputs
from ssd_jax.training.settings import with_settings
from ssd_jax.weights.pretrained import load_backbone

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    """The run that this one takes its weights from, or that it forks at a step."""

    init: str | None = None
    fork: dict[str, Any] | None = None  # its `run` and `step`

    @property
    def parent(self) -> str | None:
        return self.fork["run"] if self.fork else self.init

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `train` that give this origin."""
        if self.fork:
            return {"fork": self.fork["run"], "step": self.fork["step"]}
        return {"init": self.init} if self.init else {}

    @classmethod
    def of(cls, init: Run | None, fork: Run | None, step: int | None) -> "Origin":
        """Returns the origin that these arguments of `train` name."""
        if (init and fork) or (step is not None and not fork):
            raise UserError("Give either --init, or --fork and perhaps the --step to fork at.")
        if init and is_model_name(init):
            return cls(init=str(init))
        if not fork:
            return cls(init=str(run_folder(fetched(init))) if init else None)
        stored, saved = record.read_record(fork), checkpoints.saved_steps(fork)
        if "config" not in stored:
            raise UserError(f"{fork} was imported, so it cannot be forked. Give --init instead.")
        if not saved:
            raise UserError(f"{fork} has no checkpoint yet.")
        return cls(fork={"run": str(run_folder(fork)), "step": saved[-1] if step is None else step})


class Start(NamedTuple):
    """A detector before its next step."""

    blueprint: Blueprint
    checkpoint: Checkpoint
    revision: str | None = None  # of a backbone from Hugging Face


def first_start(config: Config, inputs: Inputs, origin: Origin) -> Start:
    """Returns the detector of a new run, from its origin or else from the config's backbone."""
    blueprint = config.blueprint(inputs.classes)
    sizes = PictureSizes.of([(example.height, example.width) for example in inputs.splits.train])
    preprocess = dataclasses.replace(blueprint.preprocess, pictures=sizes)
    blueprint = dataclasses.replace(blueprint, preprocess=preprocess)
    if origin.fork:
        return _from_checkpoint(config, blueprint, inputs, **origin.fork)
    if origin.init:
        log.info("Start: %s, with its network, priors, image_size and normalisation", origin.init)
        return from_run(config, blueprint, origin.init)
    return from_backbone(config, blueprint)


def from_backbone(config: Config, blueprint: Blueprint) -> Start:
    """Returns the detector with the config's pretrained `weights`, and fresh ones for the rest."""
    if config.weights == BUILTIN:
        if getattr(blueprint.backbone, "func", blueprint.backbone) is not MobileNetV3:
            raise UserError(
                f"{BUILTIN} has the backbone MobileNetV3, and the config has another. Give weights"
                " for it, such as --config.weights=timm/NAME, or None for random ones."
            )
        log.info("Start: %s, a detector that was trained on VOC 2007", BUILTIN)
        return from_run(config, blueprint, BUILTIN)
    network = Network(blueprint)
    if config.weights is None:
        if config.frozen_stages:
            raise UserError(
                "Without pretrained weights, frozen stages would stay random. Set"
                " --config.frozen_stages=0 --config.frozen_batch_norm=False."
            )
        log.info("Start: random weights")
        return Start(blueprint, Checkpoint(0, _fresh_weights(config, network, {}), {}))
    log.info("Start: the backbone from %s", config.weights)
    backbone = load_backbone(network, config.weights, config.weights_channels)
    blueprint = dataclasses.replace(blueprint, normalization=backbone.normalization)
    weights = _fresh_weights(config, network, backbone.weights)
    return Start(blueprint, Checkpoint(0, weights, {}), backbone.revision)


def with_model_of(config: Config, blueprint: Blueprint) -> Config:
    """Returns the config with the network, priors and input size that trained weights need."""
    kept = ("backbone", "neck", "head", "priors", "variances")
    preprocess = blueprint.preprocess
    inputs = {"image_size": preprocess.window or preprocess.size, "antialias": preprocess.antialias}
    model = {name: getattr(blueprint, name) for name in kept}
    return with_settings(config, model | inputs | {"weights": None})


def from_run(config: Config, blueprint: Blueprint, run: str) -> Start:
    """Returns the detector with those of another one's weights that fit it, and fresh others.

    Classes of the same name keep their weights.
    """
    old, stored = record.read_blueprint(run, config.parts), read_weights(run)
    Network(old).check(stored)  # or a part that was edited since would start fresh unnoticed
    blueprint = dataclasses.replace(blueprint, normalization=old.normalization)
    network, classes = Network(blueprint), blueprint.classes
    shared = {
        name: value
        for name, value in stored.items()
        if network.shapes.get(name) == value.shape and name not in network.class_weights
    }
    weights = _fresh_weights(config, network, shared)
    heads = [
        (_by_class(weights[name], classes), _by_class(stored[name], old.classes))
        for name in stored.keys() & network.class_weights
    ]
    fits = len(heads) == len(network.class_weights)
    fits &= all(new.shape[:-1] == trained.shape[:-1] for new, trained in heads)
    kept = [name for name in classes if fits and name in old.classes]
    to_labels = [0, *(1 + classes.index(name) for name in kept)]
    from_labels = [0, *(1 + old.classes.index(name) for name in kept)]
    for new, trained in heads if fits else ():
        new[..., to_labels] = trained[..., from_labels]
    log.info("  classes that keep their weights: %s", printable(", ".join(kept) or "none"))
    fresh = [name for name in classes if name not in kept]
    log.info("  classes that start fresh: %s", printable(", ".join(fresh) or "none"))
    return Start(blueprint, Checkpoint(0, weights, {}))


def _from_checkpoint(
    config: Config, blueprint: Blueprint, inputs: Inputs, run: str, step: int
) -> Start:
    """Returns the detector of a fork, with the step and the optimizer state of its parent."""
    stored = record.read_record(run).get("data")
    if changed := differences(stored, describe(inputs.identity()), "data"):
        lines = [f"A fork trains on the data of {run}, but:", *changed]
        raise UserError("\n  ".join(lines) + "\nFor other data, give --init in place of --fork.")
    if not config.minutes and config.steps <= step:
        raise UserError(
            f"{run} is at step {step}, so a fork needs --minutes, or --config.steps above that."
        )
    old = record.read_blueprint(run, config.parts)
    if old.outputs != config.outputs:
        raise UserError(
            f"A fork keeps the further outputs of {run}, {old.outputs}, but the config has"
            f" {config.outputs}. For others, give --init in place of --fork."
        )
    log.info("Start: step %d of %s", step, run)
    checkpoint = checkpoints.restore(run, step)
    assert checkpoint
    return Start(dataclasses.replace(blueprint, normalization=old.normalization), checkpoint)


def _fresh_weights(config: Config, network: Network, given: Weights) -> Weights:
    """Returns the `given` weights, and newly initialised ones for the rest of the network."""
    # The steps fold their own numbers into the seed's key, and never reach this one.
    key = jax.random.fold_in(jax.random.key(config.seed), 2**31)
    weights = {name: np.array(value) for name, value in network.init(key, given).items()}
    if config.object_prior is not None:
        # Nearly every prior is background: starting there spares the steps that would learn it.
        for name in (name for name in network.class_weights if name.endswith(".bias")):
            biases = _by_class(weights[name], network.blueprint.classes)
            biases[:, 1:] += math.log(config.object_prior)
    return weights


def _by_class(values: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    """Returns a view of a class head's weights whose last two axes are (prior, label)."""
    if values.shape[-1] % (len(classes) + 1):
        raise UserError("A head must give as many channels as its `outputs` argument says.")
    return values.reshape(*values.shape[:-1], -1, len(classes) + 1)
