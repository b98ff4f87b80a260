"""The loop over steps."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data import printable
from ssd_jax.data.batches import Batch, Batches
from ssd_jax.devices import compiler_options
from ssd_jax.training.feed import Feed
from ssd_jax.training.interruption import stop_requests
from ssd_jax.training.profiling import tracing
from ssd_jax.training.progress import Progress
from ssd_jax.training.state import State
from ssd_jax.training.step import TrainStep
from ssd_jax.training.writer import Writer

Scalars = dict[str, jax.Array]
Compiled = Callable[[State, Batch, Any, Any], tuple[State, Scalars]]


class Diverged(UserError):
    """The loss or its gradient is no longer finite."""


def run_steps(
    train_step: TrainStep,
    state: State,
    steps: range,
    batches: Batches,
    writer: Writer,
    review: Callable[[State, Mapping[str, float]], bool],
    profile: str | None = None,
    curve: Callable[[int, State], None] = lambda *_: None,
    compiled: Compiled | None = None,
) -> State:
    """Trains through `steps` or to a request to stop, and saves.

    `review` gets the state and the logged means every `evaluate_every` steps, and may end the run.
    `curve` gets every step and its state.
    """
    config, devices = train_step.config, train_step.devices
    compiled, rates = compiled or compile_step(train_step), train_step.rate_table()
    slots = devices.slots(config.batch_size, config.accumulate)
    flags = [devices.shard(np.full(len(slots), stop)) for stop in (False, True)]
    unread: list[tuple[int, Scalars, float, Future[float]]] = []
    finish: Future[float] | None = None
    watcher = ThreadPoolExecutor(1)  # never joined, since a step hangs if another host has failed

    with (
        stop_requests() as requested,
        contextlib.closing(Feed(batches, steps, slots, devices)) as feed,
        contextlib.closing(Progress(train_step, writer.log)) as progress,
        tracing(profile) as trace,
    ):
        for step in range(steps.start + 1, steps.stop + 1):
            trace(step - steps.start)
            batch, waited = feed.next(finish)
            stop = flags[requested.is_set() or writer.failure is not None]
            state, scalars = compiled(state, batch, stop, rates)
            finish = watcher.submit(_time_when_ready, scalars["loss"])
            unread.append((step, scalars, waited, finish))

            # Reading a step's scalars waits for it, so the host stays one step behind, and the
            # device never idles. Only a checkpoint needs every step before it to be known good.
            last, reviewed = step == steps.stop, step % config.evaluate_every == 0
            due, stopping = last or reviewed or step % config.checkpoint_every == 0, False
            while len(unread) > (0 if due or stopping else 1):
                stopping |= _read(*unread.pop(0), progress, batches)
            curve(step, state)
            if reviewed and not last:  # before the checkpoint, so that no kill can skip it
                stopping |= review(state, progress.means)
            if due or stopping:
                writer.save(state, train_step.scored_weights(state))
            if stopping:
                break
        writer.wait()
    return state


def compile_step(train_step: TrainStep) -> Compiled:
    """The step on all devices, with its state donated.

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


def _time_when_ready(result: jax.Array) -> float:
    """Returns the time at which a step completes, which is neither when it is sent nor read."""
    jax.block_until_ready(result)
    return time.perf_counter()


def _read(
    step: int,
    on_device: Scalars,
    waited: float,
    finish: Future[float],
    progress: Progress,
    batches: Batches,
) -> bool:
    """Checks and shows a step's scalars, and tells whether a host asked to stop."""
    scalars = {name: float(value) for name, value in jax.device_get(on_device).items()}
    stop = bool(scalars.pop("stop"))
    if not math.isfinite(scalars["loss"] + scalars["gradient_norm"]):
        examples = (batches.examples[index] for index in batches.indices(step - 1))
        files = (str(one.image) if isinstance(one.image, Path) else one.name for one in examples)
        raise Diverged(
            f"Step {step} gave a loss of {scalars['loss']:.4g} and a gradient of length"
            f" {scalars['gradient_norm']:.4g}, on {printable(', '.join(dict.fromkeys(files)))}."
        )
    progress.update(step, scalars, waited, finish.result())
    return stop
