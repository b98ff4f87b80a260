"""One training step: augment, model, objective and update, as one pure function."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ssd_jax.core.errors import UserError
from ssd_jax.core.losses.multibox import divisor, mean_loss, summed_loss, terms
from ssd_jax.core.parts import call_part, name_of, require_pair, require_shape
from ssd_jax.core.structs import Objects
from ssd_jax.data.batches import Batch
from ssd_jax.devices import Devices
from ssd_jax.models.network import Network, Weights
from ssd_jax.training._gpu import laid_out
from ssd_jax.training.config import Config
from ssd_jax.training.objective import image_sums
from ssd_jax.training.state import State

TABLE_STEPS = 2**20

Pass = tuple[Weights, dict[str, Any], Weights]  # gradients, the objective's sums, new weights


@dataclasses.dataclass(frozen=True, eq=False)
class TrainStep:
    """`(state, batch) -> (state, scalars)`, to `jax.jit`. Its randomness follows seed and step."""

    config: Config
    network: Network
    steps: int
    devices: Devices = dataclasses.field(default_factory=Devices)
    rates: jax.Array | None = None  # a `rate_table` to read in place of the schedule

    def __call__(self, state: State, batch: Batch) -> tuple[State, dict[str, jax.Array]]:
        key = jax.random.fold_in(jax.random.key(self.config.seed), state.step)
        # An image's key follows its place in the global batch, whichever device it is on.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(batch.real)))
        gradients, sums, weights = self._accumulate(state.weights, batch, keys)

        # Dividing only now makes the result the same for any number of devices and passes.
        gradients = jax.tree.map(lambda gradient: gradient / divisor(sums), laid_out(gradients))
        trainable = self._trainable(weights)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, trainable)
        weights = weights | optax.apply_updates(trainable, updates)
        return State(state.step + 1, weights, optimizer), {
            "loss": mean_loss(sums, box_weight=self.config.box_weight),
            **{name: total / divisor(sums) for name, total in terms(sums).items()},
            **{name: total / self.config.batch_size for name, total in sums["logged"].items()},
            "positives": sums["positives"],
            "gradient_norm": optax.tree.norm(gradients),
            "learning_rate": jnp.asarray(self.schedule(state.step)),
        }

    def _accumulate(self, weights: Weights, batch: Batch, keys: jax.Array) -> Pass:
        """`_differentiate`, in as many passes as the config asks for."""
        passes = self.config.accumulate
        if passes == 1:
            return self._differentiate(weights, batch, keys)

        def add_pass(carry: tuple[Weights, Weights], part: tuple[Batch, jax.Array]) -> Any:
            gradients, sums, weights = self._differentiate(carry[1], *part)
            return (optax.tree.add(carry[0], gradients), weights), sums

        # A pass takes every n-th image, so that no image leaves its device.
        parts = jax.tree.map(
            lambda x: x.reshape(-1, passes, *x.shape[1:]).swapaxes(0, 1), (batch, keys)
        )
        zeros = optax.tree.zeros_like(self._trainable(weights))
        (gradients, weights), sums = jax.lax.scan(add_pass, (zeros, weights), parts)
        return gradients, jax.tree.map(jnp.sum, sums), weights

    def _differentiate(self, weights: Weights, batch: Batch, keys: jax.Array) -> Pass:
        """From pictures to the gradient of the undivided loss. Batch norm's statistics move too."""
        images, objects = self.augment(keys, batch)
        objective = functools.partial(image_sums, self.config, self.network.blueprint)
        model_key = jax.random.fold_in(keys[0], 2**31)  # a number that no image has

        def loss(trainable: Weights) -> tuple[jax.Array, Any]:
            outputs, statistics = self.network.apply_training(
                weights | trainable, images, model_key
            )
            by_image = self.devices.vmap(objective)(outputs, objects, images)
            sums = jax.tree.map(lambda values: values.sum(where=batch.real), by_image)
            return summed_loss(sums, self.config.box_weight), (sums, statistics)

        gradients, (sums, statistics) = jax.grad(loss, has_aux=True)(self._trainable(weights))
        return gradients, sums, weights | statistics

    def augment(self, keys: jax.Array, batch: Batch) -> tuple[jax.Array, Objects]:
        """The network's inputs, and their objects. An augmentation may gather along "batch"."""
        augment, size = self.config.augment, self.network.blueprint.preprocess.size

        def one(key: jax.Array, image: jax.Array, objects: Objects, extent: Any) -> Any:
            result = call_part(augment, key, image, objects, size, extent=extent)
            image, found = require_pair(augment, "(image, objects)", result)
            require_shape(augment, "the image", image, (*size, 3))
            if not isinstance(found, Objects):
                raise UserError(f"{name_of(augment)} must return its objects as ssd_jax.Objects.")
            return image, found

        return jax.vmap(one, axis_name="batch")(keys, batch.images, batch.objects, batch.extents)

    def init(self, weights: Weights) -> State:
        """The state before the first step."""
        return State(jnp.int32(0), weights, self.optimizer.init(self._trainable(weights)))

    def scored_weights(self, state: State) -> Weights:
        """Those weights that are scored and stored with other values than training has."""
        choose = self.config.scored_weights
        return call_part(choose, state.optimizer, self._trainable(state.weights)) if choose else {}

    def rate_table(self) -> Any:
        """The rate of every step. As an input, it lets one compiled step serve any length."""
        if self.steps >= TABLE_STEPS:
            return None
        table = jax.jit(jax.vmap(self.schedule))(np.arange(TABLE_STEPS, dtype=np.int32))
        return self.devices.replicate(np.asarray(table))

    @functools.cached_property
    def schedule(self) -> optax.Schedule:
        if self.rates is not None:
            return functools.partial(jnp.take, self.rates, mode="clip")
        return call_part(self.config.schedule, self.config.learning_rate, self.steps)

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return call_part(self.config.optimizer, self.schedule)

    def _trainable(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self.network.trainable}
