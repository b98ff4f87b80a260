"""The loop over steps, with its checkpoints, requests to stop and profiling."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data import Example, printable
from ssd_jax.data.batches import Batches
from ssd_jax.devices import on_first_host
from ssd_jax.runs.folders import on_disk, run_folder
from ssd_jax.training.feed import next_batch, send_ahead
from ssd_jax.training.progress import Progress
from ssd_jax.training.review import HeldOutCurve, review
from ssd_jax.training.trainer import Scalars, Trainer
from ssd_jax.training.writer import Writer

PROFILED_STEPS = 5

log = logging.getLogger(__name__)


class Interrupted(KeyboardInterrupt):
    """A run was asked to stop, and has saved its state. `except Exception` lets it through."""


class Diverged(UserError):
    """The loss or its gradient is no longer finite."""


def run_steps(
    trainer: Trainer, steps: range, held_out: Sequence[Example], writer: Writer, profile: str | None
) -> None:
    """Takes the trainer's state through `steps`, or until a callback ends the run, and saves it.

    The `held_out` images are scored on the way, and `profile` is a folder for a trace.

    Raises:
        Interrupted: After a request to stop, once the state is saved.
        Diverged: If a loss is not finite.
    """
    config, devices, rates = trainer.config, trainer.devices, trainer.train_step.rate_table()
    curve, ended = HeldOutCurve(trainer, held_out, writer), False
    slots = devices.slots(config.batch_size, config.accumulate)
    flags = [devices.shard(np.full(len(slots), stop)) for stop in (False, True)]
    unread: list[tuple[int, Scalars, float, Future[float]]] = []
    finish: Future[float] | None = None
    watcher = ThreadPoolExecutor(1)  # never joined, since a step hangs if another host has failed

    with (
        stop_requests() as requested,
        contextlib.closing(send_ahead(trainer.batches, steps, slots, devices)) as feed,
        contextlib.closing(Progress(config, writer.log)) as progress,
        tracing(profile) as trace,
    ):
        for step in range(steps.start + 1, steps.stop + 1):
            trace(step - steps.start)
            batch, waited = next_batch(feed, finish)
            stop = flags[requested.is_set() or writer.failure is not None]
            trainer.state, scalars = trainer.compiled(trainer.state, batch, stop, rates)
            finish = watcher.submit(_time_when_ready, scalars["loss"])
            unread.append((step, scalars, waited, finish))

            # Reading a step's scalars waits for it, so the host stays one step behind, and the
            # device never idles. Only a checkpoint needs every step before it to be known good.
            last, reviewed = step == steps.stop, step % config.steps_between_reports == 0
            due, stopping = last or reviewed or step % config.checkpoint_every == 0, False
            while len(unread) > (0 if due or stopping else 1):
                done, on_device, idle, finished = unread.pop(0)
                values = _read(done, on_device, trainer.batches)
                stopping |= bool(values.pop("stop"))
                progress.update(done, values, idle, finished.result())
            curve(step)
            if reviewed and not last:  # before the checkpoint, so that no kill can skip it
                ended = review(trainer, step, held_out, progress.means, writer)
            if due or stopping:
                writer.save(trainer.state, trainer.train_step.scored_weights(trainer.state))
            if stopping or ended:
                break
        writer.wait()
    on_first_host(writer.raise_failure)
    if (reached := int(trainer.state.step)) < steps.stop and not ended:
        raise Interrupted(f"Stopped and saved at step {reached}. The same command goes on.")


def _time_when_ready(result: jax.Array) -> float:
    """Returns the time at which a step completes, which is neither when it is sent nor read."""
    jax.block_until_ready(result)
    return time.perf_counter()


def _read(step: int, on_device: Scalars, batches: Batches) -> dict[str, float]:
    """Returns a step's scalars on the host, unless they show that training has diverged."""
    scalars = {name: float(value) for name, value in jax.device_get(on_device).items()}
    if not math.isfinite(scalars["loss"] + scalars["gradient_norm"]):
        examples = (batches.examples[index] for index in batches.indices(step - 1))
        files = (str(one.image) if isinstance(one.image, Path) else one.name for one in examples)
        raise Diverged(
            f"Step {step} gave a loss of {scalars['loss']:.4g} and a gradient of length"
            f" {scalars['gradient_norm']:.4g}, on {printable(', '.join(dict.fromkeys(files)))}."
        )
    return scalars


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
                local = stack.enter_context(on_disk(run_folder(folder), "write"))
                stack.enter_context(jax.profiler.trace(local))
                stack.callback(log.info, "The profiler's trace is in %s", folder)
            elif count == 3 + PROFILED_STEPS:
                stack.close()

        yield before_step
