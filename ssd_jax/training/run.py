"""A run from start to finish."""

import contextlib
import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

import jax
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.data import Example
from ssd_jax.devices import Devices, on_first_host
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.scoring import evaluate, held_out
from ssd_jax.metrics import Scores
from ssd_jax.models import Blueprint, Network
from ssd_jax.runs.claim import claim
from ssd_jax.runs.record import read_trained_on, write_json
from ssd_jax.training.config import Config
from ssd_jax.training.inputs import Source, read_inputs
from ssd_jax.training.interruption import Interrupted
from ssd_jax.training.loop import run_steps
from ssd_jax.training.progress import introduce
from ssd_jax.training.state import State, to_state
from ssd_jax.training.step import TrainStep
from ssd_jax.training.workdir import begin_or_resume
from ssd_jax.training.writer import Writer

log = logging.getLogger(__name__)


class Result(NamedTuple):
    """A finished run."""

    detector: Detector
    split: str
    held_out: Sequence[Example]
    scores: Scores | None  # None if nothing was held out


def train(
    config: Config,
    data: Source | None = None,
    *,
    workdir: str | os.PathLike[str],
    init: str | os.PathLike[str] | None = None,
    profile: bool = False,
) -> Result:
    """Trains a detector in `workdir`, or goes on with the same run there, and scores it.

    Args:
        config: The experiment.
        data: A folder, `tfds:NAME` or a `Dataset`. By default, the config's own.
        workdir: A new or empty folder, or one that holds this very run.
        init: Another run to start from.
        profile: Whether to trace a few steps for the profiler.

    Raises:
        UserError: For a wrong file or setting, a loss that is not finite, or a failed write.
        Interrupted: After Ctrl-C or SIGTERM, once the state is saved.
    """
    run, devices = epath.Path(workdir).expanduser(), Devices()
    inputs = read_inputs(config, data)
    with contextlib.ExitStack() as stack:
        confirm_claim = on_first_host(lambda: stack.enter_context(claim(run)))
        blueprint, checkpoint = begin_or_resume(run, config, inputs, init)
        network = _network(config, blueprint, devices)
        train_step = TrainStep(
            config, network, config.total_steps(len(inputs.splits.train)), devices
        )
        network.check(checkpoint.weights)
        introduce(inputs, train_step)

        batches = train_step.batches(inputs.splits.train)
        test = held_out(inputs.splits.test, read_trained_on(run))
        writer = Writer(run, checkpoint.step, confirm_claim)
        stack.callback(writer.close)
        state = devices.replicate(to_state(checkpoint, train_step.init))
        del checkpoint

        def report(step: int, state: State) -> None:
            if test:
                detector = Detector(blueprint, jax.device_get(state.weights))
                scores = evaluate(detector, test, inputs.classes, coco=False)
                figures = {
                    "map_11_point": scores.map_11_point or 0,
                    "map_area": scores.map_area or 0,
                }
                log.info(
                    "Step %d: held-out mAP %.4f (11-point), %.4f (area)", step, *figures.values()
                )
                writer.log(step, figures)

        state = run_steps(train_step, state, batches, writer, report, str(run) if profile else None)
        on_first_host(writer.raise_failure)
        if (step := int(state.step)) < train_step.steps:
            raise Interrupted(f"Stopped and saved at step {step}. The same command goes on.")

        detector = Detector(blueprint, jax.device_get(state.weights))
        scores = evaluate(detector, test, inputs.classes) if test else None
        if scores:
            on_first_host(lambda: write_json(run / "scores.json", scores.to_json()))
    return Result(detector, inputs.splits.test_name, test, scores)


def _network(config: Config, blueprint: Blueprint, devices: Devices) -> Network:
    network = Network(
        blueprint,
        config.dtype(),
        frozen_stages=config.frozen_stages,
        frozen_batch_norm=config.frozen_batch_norm,
    )
    # Filler images make a batch divide among the devices, and would enter batch norm's statistics.
    if network.uses_batch_statistics and config.batch_size % (
        parts := devices.count * config.accumulate
    ):
        raise UserError(
            f"With batch norm in training, batch_size must be a multiple of {parts}"
            f" (devices × accumulate), and it is {config.batch_size}."
        )
    return network
