"""One training step: augment, forward, match, loss and update, as one pure function."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from ssd_jax.data.batches import Batch
from ssd_jax.devices import Devices
from ssd_jax.losses import multibox_loss
from ssd_jax.models.network import Network, Weights
from ssd_jax.priors import make_priors, prior_levels
from ssd_jax.structs import Loss
from ssd_jax.training.config import Config


class State(NamedTuple):
    """All that changes in training."""

    step: jax.Array
    weights: Weights
    optimizer: optax.OptState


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
        size = blueprint.priors.image_size
        images, objects = jax.vmap(lambda *one: config.augment(*one, size))(
            keys, batch.images, batch.objects
        )
        image_loss = functools.partial(
            multibox_loss,
            priors=make_priors(blueprint.priors),
            levels=prior_levels(blueprint.priors),
            variances=blueprint.variances,
            matcher=config.matcher,
            box_loss=config.box_loss,
            class_loss=config.class_loss.loss,
        )
        model_key = jax.random.fold_in(keys[0], 2**31)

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
