"""The SSD object detector as pure JAX functions. Each takes one image; `jax.vmap` batches it."""

import os
from typing import TYPE_CHECKING

from ssd_jax import core
from ssd_jax.augment import Augmentation
from ssd_jax.core import *  # noqa: F403

if TYPE_CHECKING:
    from ssd_jax.inference.detector import Detector
    from ssd_jax.training import Config

__all__ = ["Augmentation", "load"]
__all__ += core.__all__


def load(
    run: str | os.PathLike[str], config: "Config | str | os.PathLike[str] | None" = None
) -> "Detector":
    """Opens a run's newest weights as a detector to call on images.

    Args:
        run: The run's folder.
        config: The run's config or its file, needed only if the model has parts of your own.
    """
    from ssd_jax.inference.detector import Detector

    if isinstance(config, str | os.PathLike):
        from ssd_jax.training import load_config

        config = load_config(config)
    return Detector.open(run, own_parts=config.own_parts() if config else None)
