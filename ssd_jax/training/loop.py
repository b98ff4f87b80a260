"""The loop over steps."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from jax.typing import ArrayLike

from ssd_jax.core.errors import UserError
from ssd_jax.data import printable
from ssd_jax.data.batches import Batch, Batches
from ssd_jax.training.interruption import stop_requests
from ssd_jax.training.progress import Progress
from ssd_jax.training.state import State
from ssd_jax.training.step import TrainStep
from ssd_jax.training.writer import Writer

PROFILED_STEPS = 5

log = logging.getLogger(__name__)

CompiledStep = Callable[[State, Batch, ArrayLike], tuple[State, dict[str, jax.Array]]]


def compile_step(train_step: TrainStep) -> CompiledStep:
    """The step on all devices, with its state donated.

    It also tells every host whether any wants to stop, so that all stop at the same step.
    """

    def step(state: State, batch: Batch, stop: jax.Array) -> tuple[State, dict[str, jax.Array]]:
        state, scalars = train_step(state, batch)
        return state, scalars | {"stop": stop.any()}

    devices = train_step.devices
    shardings = (devices.replicated, devices.sharded, devices.sharded)
    return jax.jit(step, in_shardings=shardings, out_shardings=devices.replicated, donate_argnums=0)


def run_steps(
    train_step: TrainStep,
    state: State,
    batches: Batches,
    writer: Writer,
    report: Callable[[int, State], None],
    profile: str | None = None,
) -> State:
    """Trains to the end or to a request to stop, and saves. `report` is for held-out AP."""
    config, steps = train_step.config, range(int(state.step), train_step.steps)
    compiled, devices = compile_step(train_step), train_step.devices
    slots = devices.slots(config.batch_size, config.accumulate)
    progress = Progress(train_step, writer.log)
    unread: list[tuple[int, dict[str, jax.Array]]] = []

    with stop_requests() as requested, contextlib.closing(progress), _tracing(profile) as trace:
        for step, batch in enumerate(batches.load(steps, slots), steps.start + 1):
            trace(step - steps.start)
            stop = np.full(len(slots), requested.is_set() or writer.failure is not None)
            state, scalars = compiled(state, devices.shard(batch), devices.shard(stop))
            unread.append((step, scalars))

            # Reading a step's scalars waits for it, so the host stays one step behind, and the
            # device never idles. Only a checkpoint needs every step before it to be known good.
            due = step % config.checkpoint_every == 0 or step % config.evaluate_every == 0
            stopping = False
            while len(unread) > (0 if due or stopping or step == steps.stop else 1):
                stopping |= _read(*unread.pop(0), progress, batches)
            if due or stopping or step == steps.stop:
                writer.save(state)
            if stopping:
                break
            if step % config.evaluate_every == 0 and step < steps.stop:
                report(step, state)
        writer.wait()
    return state


def _read(step: int, on_device: dict[str, jax.Array], progress: Progress, batches: Batches) -> bool:
    """Checks and shows a step's scalars, and tells whether a host asked to stop."""
    scalars = {name: float(value) for name, value in jax.device_get(on_device).items()}
    stop = bool(scalars.pop("stop"))
    if not all(map(math.isfinite, scalars.values())):
        examples = (batches.examples[index] for index in batches.indices(step - 1))
        files = (str(one.image) if isinstance(one.image, Path) else one.name for one in examples)
        raise UserError(
            f"Step {step} gave a loss of {scalars['loss']:.4g} and a gradient of length"
            f" {scalars['gradient_norm']:.4g}, on {printable(', '.join(dict.fromkeys(files)))}.\n"
            "The checkpoints before it are kept. Try a lower --config.learning_rate, in a new"
            " --workdir."
        )
    progress.update(step, scalars)
    return stop


@contextlib.contextmanager
def _tracing(folder: str | None) -> Iterator[Callable[[int], None]]:
    """A function to call before each step, which traces a few once the first has compiled."""
    with contextlib.ExitStack() as tracing:

        def before_step(count: int) -> None:
            if folder and count == 3:
                tracing.enter_context(jax.profiler.trace(folder))
                tracing.callback(log.info, "The profiler's trace is in %s", folder)
            elif count == 3 + PROFILED_STEPS:
                tracing.close()

        yield before_step
