"""What the plan makes of the machine. docs/recipes.md says how much of this is measured."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from ssd_jax import models
from ssd_jax.data.prefetch import usable_cores
from ssd_jax.devices import fast_dtype, from_every_host
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import is_run
from ssd_jax.training.config import Config
from ssd_jax.training.config_files import load_config, shipped_configs
from ssd_jax.training.settings import stored_config, with_settings

IMAGES_A_CORE, MOST_CORES = 5_600, 8  # about nine minutes; a small batch uses no more cores well
LEAST_BYTES = 8 * 2**30  # of a device that gets the larger model

# What each entry of `Config.grow` becomes.
LARGER: Mapping[str, Mapping[str, Any]] = {
    "model": {
        "backbone": models.ConvNeXt,
        "weights": "timm/convnext_tiny.fb_in22k_ft_in1k",
        "frozen_stages": 2,
        "neck": functools.partial(models.FeaturePyramid, width=128, shared=1),
        "head": functools.partial(models.SharedHead, depth=1),
        "image_size": 512,
    },
    "batch": {"batch_size": 16},
}
# Settings that are made for the shipped model or batch, so that changing one keeps those too.
FIXED_WITH = {"model": ("priors", "picture_size"), "batch": ()}


class Machine(NamedTuple):
    """How large and how long a run is worth making here."""

    name: str
    affords: tuple[str, ...]  # of `LARGER`
    epochs: int  # after which a small data set gains little more
    images: int  # that train in some minutes


def this_machine() -> Machine:
    """By its kind and not by a timing, so that the same command gives the same run."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        cores = min(*from_every_host(usable_cores()), MOST_CORES)
        return Machine(f"{cores} CPU core{'s' * (cores > 1)}", (), 30, IMAGES_A_CORE * cores)
    memory = min(from_every_host((device.memory_stats() or {}).get("bytes_limit", 0)))
    roomy = fast_dtype() == "bfloat16" and memory >= LEAST_BYTES
    return Machine(device.device_kind, ("model", "batch") if roomy else ("batch",), 60, 100_000)


def command_config(name: str) -> Config:
    """The config that `train` takes for a name. Only `finetune` itself follows the machine.

    In a config that is built on it, nothing tells a value that its user set from a shipped one.
    """
    if name not in shipped_configs() and is_run(name):
        return stored_config(name)
    config = load_config(name)
    return with_settings(config, {"grow": tuple(LARGER)}) if name == "finetune" else config


def is_as_shipped(config: Config, *names: str) -> bool:
    """Whether these settings are still those of `finetune`."""
    shipped = load_config("finetune")
    return all(describe(getattr(config, n)) == describe(getattr(shipped, n)) for n in names)
