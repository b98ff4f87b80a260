"""The model and batch that `finetune` takes on a GPU or TPU, on any machine.

Its accuracy and speed are not measured.
"""

import dataclasses

from ssd_jax.training import Config, load_config
from ssd_jax.training.machine import LARGER


def get_config() -> Config:
    return dataclasses.replace(load_config("finetune"), **LARGER["model"], **LARGER["batch"])
