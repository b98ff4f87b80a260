"""Training: a config and data in, a run's folder out."""

import importlib
from typing import TYPE_CHECKING, Any

from ssd_jax.training.config import Config, Published
from ssd_jax.training.config_files import load_config
from ssd_jax.training.settings import stored_config

if TYPE_CHECKING:
    from ssd_jax.training.loop import Interrupted  # noqa: F401
    from ssd_jax.training.own_loop import pretrained_model, training_batches  # noqa: F401
    from ssd_jax.training.run import Result, train  # noqa: F401

# The module of each name that is slow to import, and that `check` and the configs do not need.
_LAZY = {"Interrupted": "loop", "Result": "run", "train": "run"}
_LAZY |= dict.fromkeys(["pretrained_model", "training_batches"], "own_loop")

__all__ = ["Config", "Published", "load_config", "stored_config", *_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
