"""One training step: augment, forward, match, loss and update, as one pure function."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from ssd_jax.core.losses.multibox import call_part, multibox_loss
from ssd_jax.core.priors import make_priors, prior_levels
from ssd_jax.core.structs import Loss, Objects
from ssd_jax.data import Example
from ssd_jax.data.batches import Batch, Batches
from ssd_jax.devices import Devices
from ssd_jax.models.network import Network, Weights
from ssd_jax.training.config import Config
from ssd_jax.training.state import State


@dataclasses.dataclass(frozen=True, eq=False)
class TrainStep:
    """`(state, batch) -> (state, scalars)`, to `jax.jit`. Its randomness follows seed and step."""

    config: Config
    network: Network
    steps: int
    devices: Devices = dataclasses.field(default_factory=Devices)

    @functools.cached_property
    def schedule(self) -> optax.Schedule:
        return self.config.schedule(self.config.learning_rate, self.steps)

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return self.config.optimizer(self.schedule)

    def batches(self, examples: Sequence[Example]) -> Batches:
        """What to feed this step. An augmentation that names no `extent` gets full canvases."""
        config, size = self.config, self.network.blueprint.priors.image_size
        height, width = (round(side * config.canvas_scale) for side in size)
        stretch = "extent" not in inspect.signature(config.augment).parameters
        return Batches(examples, config.batch_size, (height, width), config.seed, stretch=stretch)

    def init(self, weights: Weights) -> State:
        """The state before the first step."""
        return State(jnp.int32(0), weights, self.optimizer.init(self._trainable(weights)))

    def __call__(self, state: State, batch: Batch) -> tuple[State, dict[str, jax.Array]]:
        key = jax.random.fold_in(jax.random.key(self.config.seed), state.step)
        # An image's key follows its place in the global batch, whichever device it is on.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(batch.real)))
        gradients, loss, weights = self._accumulate(state.weights, batch, keys)

        positives = jnp.maximum(loss.positives, 1)
        gradients = jax.tree.map(lambda gradient: gradient / positives, gradients)
        trainable = self._trainable(weights)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, trainable)
        weights = weights | optax.apply_updates(trainable, updates)
        return State(state.step + 1, weights, optimizer), {
            "loss": self._total(loss) / positives,
            "localization": loss.localization / positives,
            "confidence": loss.confidence / positives,
            "positives": loss.positives,
            "gradient_norm": optax.tree.norm(gradients),
            "learning_rate": jnp.asarray(self.schedule(state.step)),
        }

    def augment(self, keys: jax.Array, batch: Batch) -> tuple[jax.Array, Objects]:
        """The network's inputs, and their objects. An augmentation may gather along "batch"."""
        size = self.network.blueprint.priors.image_size

        def one(key: jax.Array, image: jax.Array, objects: Objects, extent: Any) -> Any:
            return call_part(self.config.augment, key, image, objects, size, extent=extent)

        return jax.vmap(one, axis_name="batch")(keys, batch.images, batch.objects, batch.extents)

    def _accumulate(
        self, weights: Weights, batch: Batch, keys: jax.Array
    ) -> tuple[Weights, Loss, Weights]:
        """`_differentiate`, in as many passes as the config asks for."""
        passes = self.config.accumulate
        if passes == 1:
            return self._differentiate(weights, batch, keys)

        def add_pass(
            carry: tuple[Weights, Weights], part: tuple[Batch, jax.Array]
        ) -> tuple[tuple[Weights, Weights], Loss]:
            total, weights = carry
            gradients, loss, weights = self._differentiate(weights, *part)
            return (optax.tree.add(total, gradients), weights), loss

        # A pass takes every n-th image, so that no image leaves its device.
        parts = jax.tree.map(
            lambda x: x.reshape(-1, passes, *x.shape[1:]).swapaxes(0, 1), (batch, keys)
        )
        zeros = optax.tree.zeros_like(self._trainable(weights))
        (gradients, weights), losses = jax.lax.scan(add_pass, (zeros, weights), parts)
        return gradients, jax.tree.map(jnp.sum, losses), weights

    def _differentiate(
        self, weights: Weights, batch: Batch, keys: jax.Array
    ) -> tuple[Weights, Loss, Weights]:
        """The gradient of the undivided loss, that loss, and the weights with new statistics."""
        config, blueprint = self.config, self.network.blueprint
        images, objects = self.augment(keys, batch)
        image_loss = functools.partial(
            multibox_loss,
            priors=make_priors(blueprint.priors),
            levels=prior_levels(blueprint.priors),
            variances=blueprint.variances,
            matcher=config.matcher,
            box_loss=config.box_loss,
            class_loss=config.class_loss.loss,
        )
        model_key = jax.random.fold_in(keys[0], 2**31)  # a number that no image has

        def batch_loss(trainable: Weights) -> tuple[jax.Array, tuple[Loss, Weights]]:
            outputs, statistics = self.network.apply_training(
                weights | trainable, images, model_key
            )
            losses = self.devices.vmap(image_loss)(*outputs, objects)
            loss = jax.tree.map(lambda sums: sums.sum(where=batch.real), losses)
            return self._total(loss), (loss, statistics)

        gradients, (loss, statistics) = jax.grad(batch_loss, has_aux=True)(self._trainable(weights))
        return gradients, loss, weights | statistics

    def _total(self, loss: Loss) -> jax.Array:
        return self.config.box_weight * loss.localization + loss.confidence

    def _trainable(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self.network.trainable}
