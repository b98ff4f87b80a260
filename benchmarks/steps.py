"""A config's training step, traced from shapes alone: no data, no weights and no accelerator."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from ssd_jax import Objects, models
from ssd_jax.data.batches import Batch
from ssd_jax.devices import Devices
from ssd_jax.training import Config
from ssd_jax.training.feed import make_batches
from ssd_jax.training.plan import without_data
from ssd_jax.training.step import TABLE_STEPS, TrainStep
from ssd_jax.training.trainer import compile_step

SHIPPED = tuple(sorted(path.stem for path in Path(__file__).parents[1].glob("configs/*.py")))


def trace_step(
    config: Config, devices: Sequence[jax.Device], *, rows: int = 56, classes: int = 20
) -> jax.stages.Traced:
    """The step in bfloat16, on images whose objects are padded to `rows`."""
    batch_size = 16 if config.batch_size == "auto" else config.batch_size  # as on an accelerator
    config = without_data(dataclasses.replace(config, precision="bfloat16", batch_size=batch_size))
    network = models.Network(
        config.blueprint(tuple(map(str, range(classes)))),
        config.precision,
        frozen_stages=config.frozen_stages,
        frozen_batch_norm=config.frozen_batch_norm,
    )
    with mock.patch("jax.devices", return_value=devices):
        step = TrainStep(config, network, 1000, Devices())
    weights = {name: jax.ShapeDtypeStruct(shape, "f4") for name, shape in network.shapes.items()}

    def each(dtype: type, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((config.batch_size, *shape), dtype)

    objects = Objects(each(np.float32, rows, 4), each(np.int32, rows), each(bool, rows))
    batch = Batch(
        each(np.uint8, *make_batches(config, []).canvas, 3), objects, each(bool), each(np.int32, 2)
    )
    rates = jax.ShapeDtypeStruct((TABLE_STEPS,), np.float32)
    return compile_step(step).trace(jax.eval_shape(step.init, weights), batch, each(bool), rates)
