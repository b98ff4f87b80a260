"""Training: a config and data in, a run's folder out."""

from ssd_jax.training.config import Config
from ssd_jax.training.config_files import load_config
from ssd_jax.training.interruption import Interrupted
from ssd_jax.training.run import Result, train
from ssd_jax.training.settings import stored_config

__all__ = ["Config", "Interrupted", "Result", "load_config", "stored_config", "train"]
