"""A run's compiled step, with its state and its batches."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ssd_jax.data import Example
from ssd_jax.data.batches import Batch
from ssd_jax.devices import Devices, compiler_options
from ssd_jax.inference.detector import Detector
from ssd_jax.training.config import Config
from ssd_jax.training.feed import make_batches
from ssd_jax.training.start import Start
from ssd_jax.training.state import State, to_state
from ssd_jax.training.step import TABLE_STEPS, TrainStep, training_network

Scalars = dict[str, jax.Array]


class Trainer:
    """The `state` of training, and what is slow to build for it: programs and decoded images.

    None of those depends on the run's length, so training goes on with what timing has built.
    """

    def __init__(self, config: Config, start: Start, examples: Sequence[Example]) -> None:
        self.config, self.blueprint, self.devices = config, start.blueprint, Devices()
        network = training_network(config, self.blueprint)
        self.train_step = TrainStep(config, network, config.steps, self.devices)
        self.train_step.check(start.checkpoint.weights)
        self.state = to_state(start.checkpoint, self.train_step.init)
        self.batches = make_batches(config, examples, self.blueprint.preprocess)
        self.compiled = compile_step(self.train_step)
        self._detectors: dict[str, Detector] = {}

    def set_length(self, config: Config) -> None:
        """Takes a config that differs from the first one in its `steps` at most."""
        self.config, self.batches.length = config, config.steps
        self.train_step = dataclasses.replace(self.train_step, config=config, steps=config.steps)
        if config.steps >= TABLE_STEPS:  # so long a run has its schedule compiled in
            self.compiled = compile_step(self.train_step)

    def detector(self, precision: str = "float32") -> Detector:
        """Returns the detector with the state's weights. It compiles only the first time."""
        weights = jax.device_get(self.state.weights | self.train_step.scored_weights(self.state))
        if precision not in self._detectors:
            self._detectors[precision] = Detector(self.blueprint, weights, precision)  # type: ignore[arg-type]
        return self._detectors[precision].with_weights(weights)


def compile_step(train_step: TrainStep) -> Callable[..., tuple[State, Scalars]]:
    """Returns the jitted step for all devices, which donates its state.

    It takes the flags that ask to stop, and the `rate_table`. It tells every host whether any wants
    to stop, so that all stop at the same step.
    """

    def step(state: State, batch: Batch, stop: jax.Array, rates: Any) -> tuple[State, Scalars]:
        state, scalars = dataclasses.replace(train_step, rates=rates)(state, batch)
        return state, scalars | {"stop": stop.any()}

    devices = train_step.devices
    shardings = (devices.replicated, devices.sharded, devices.sharded, devices.replicated)
    return jax.jit(
        step,
        in_shardings=shardings,
        out_shardings=devices.replicated,
        donate_argnums=0,
        compiler_options=compiler_options(devices.platform),
    )
