"""The loop over steps, with its checkpoints, requests to stop and profiling."""

import contextlib
import dataclasses
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data import printable
from ssd_jax.data.batches import Batch, Batches
from ssd_jax.devices import compiler_options
from ssd_jax.runs.folders import run_folder, written_locally
from ssd_jax.training.feed import Feed
from ssd_jax.training.progress import Progress
from ssd_jax.training.state import State
from ssd_jax.training.step import TrainStep
from ssd_jax.training.writer import Writer

PROFILED_STEPS = 5

log = logging.getLogger(__name__)

Scalars = dict[str, jax.Array]
Compiled = Callable[[State, Batch, Any, Any], tuple[State, Scalars]]


class Interrupted(KeyboardInterrupt):
    """A run was asked to stop, and has saved its state. `except Exception` lets it through."""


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
    """Trains through `steps`, or until a request to stop, and returns the saved state.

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
            last, reviewed = step == steps.stop, step % config.steps_between_reports == 0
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
    """Checks and logs a step's scalars, and returns whether a host asked to stop."""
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


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yields an event that Ctrl-C and SIGTERM set. A second Ctrl-C stops at once."""
    requested = threading.Event()

    def request(number: int, _: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    with contextlib.ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.signal(number, request))
        yield requested


@contextlib.contextmanager
def tracing(folder: str | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call before each step, which profiles a few steps after the first."""
    with contextlib.ExitStack() as stack:

        def before_step(count: int) -> None:
            if folder and count == 3:
                local = stack.enter_context(written_locally(run_folder(folder)))
                stack.enter_context(jax.profiler.trace(local))
                stack.callback(log.info, "The profiler's trace is in %s", folder)
            elif count == 3 + PROFILED_STEPS:
                stack.close()

        yield before_step
