"""The model and batch that `finetune` takes on a GPU or TPU, on any machine.

docs/recipes.md has its measured accuracy.
"""

import dataclasses

from ssd_jax.training import Config, load_config
from ssd_jax.training.machine import LARGER


def get_config() -> Config:
    return dataclasses.replace(load_config("finetune"), **LARGER["model"], **LARGER["batch"])
