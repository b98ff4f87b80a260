"""Training: a config and data in, a run's folder out."""

from typing import TYPE_CHECKING, Any

from ssd_jax.training.config import Config, Published
from ssd_jax.training.config_files import load_config
from ssd_jax.training.settings import stored_config

if TYPE_CHECKING:
    from ssd_jax.training.loop import Interrupted
    from ssd_jax.training.run import Result, train

__all__ = ["Config", "Interrupted", "Published", "Result", "load_config", "stored_config", "train"]


def __getattr__(name: str) -> Any:
    """Imports the loop at its first use: that is slow, and `check` and configs do not need it."""
    if name not in ("Interrupted", "Result", "train"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ssd_jax.training import run

    return getattr(run, name)
