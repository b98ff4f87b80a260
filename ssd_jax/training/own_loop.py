"""The model and the batches of a config, for a training loop of the user's own."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import jax

from ssd_jax.core import Objects, UserError
from ssd_jax.data import Example
from ssd_jax.devices import Devices
from ssd_jax.models import Network
from ssd_jax.models.network import Weights
from ssd_jax.training.config import Config
from ssd_jax.training.feed import make_batches, send_ahead
from ssd_jax.training.plan import without_data
from ssd_jax.training.start import from_backbone
from ssd_jax.training.step import augment_batch, image_keys, training_network


def pretrained_model(config: Config, classes: Sequence[str]) -> tuple[Network, Weights]:
    """Returns the config's network for these classes, and the weights that `train` starts from.

    Those are the pretrained ones of `config.weights`, and new ones for the other layers.
    """
    config = without_data(config)
    start = from_backbone(config, config.blueprint(classes))
    return training_network(config, start.blueprint), jax.device_put(start.checkpoint.weights)


def training_batches(
    config: Config, examples: Sequence[Example], steps: range
) -> Iterator[tuple[jax.Array, Objects]]:
    """Yields the augmented `[B, height, width, 3]` images and padded objects of each step.

    A batch is split over all devices, and depends only on `config.seed` and its step, so a loop
    resumes with `range(first, last)`. No plan is made: automatic settings get their usual values.
    """
    config, devices = without_data(dataclasses.replace(config, steps=steps.stop)), Devices()
    if not examples or config.batch_size % devices.count:
        raise UserError(
            f"Need some examples, and a batch_size that the {devices.count} devices divide. There"
            f" are {len(examples)} examples, and batch_size is {config.batch_size}."
        )
    augment = jax.jit(
        lambda step, batch: augment_batch(config, image_keys(config, step, batch), batch),
        out_shardings=devices.sharded,
    )
    batches, slots = make_batches(config, examples), devices.slots(config.batch_size)
    with contextlib.closing(send_ahead(batches, steps, slots, devices)) as feed:
        yield from map(augment, steps, feed)
