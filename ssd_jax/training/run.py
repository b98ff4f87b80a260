"""A run from start to finish."""

import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from ssd_jax.core.errors import UserError
from ssd_jax.data import Example
from ssd_jax.data.discovery.splits import has_spare_test
from ssd_jax.devices import Devices, keep_scratch_memory, on_first_host
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.held_out import held_out, recall
from ssd_jax.inference.scoring import predict_and_score
from ssd_jax.metrics import Scores
from ssd_jax.models import Blueprint, Network
from ssd_jax.runs.claim import claim
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.record import SCORES, read_record, write_json
from ssd_jax.training.checks import check_parts
from ssd_jax.training.config import Config
from ssd_jax.training.curve import HeldOutCurve
from ssd_jax.training.feed import make_batches
from ssd_jax.training.inputs import Source, read_inputs, report_unused, with_repeats_of
from ssd_jax.training.interruption import Interrupted
from ssd_jax.training.loop import Diverged, compile_step, run_steps
from ssd_jax.training.pace import measure_length
from ssd_jax.training.progress import announce, introduce
from ssd_jax.training.remedies import divergence
from ssd_jax.training.review import Review
from ssd_jax.training.state import to_state
from ssd_jax.training.step import TABLE_STEPS, TrainStep
from ssd_jax.training.threshold import fit_threshold
from ssd_jax.training.workdir import (
    Origin,
    begin_or_resume,
    end_early,
    has_begun,
    store_length,
    store_threshold,
)
from ssd_jax.training.writer import Writer

log = logging.getLogger(__name__)


class Result(NamedTuple):
    """A finished run."""

    detector: Detector
    split: str
    held_out: Sequence[Example]
    scores: Scores | None  # None if nothing was held out
    unused: Sequence[str] = ()  # the names of labelled images that were added after it began
    has_spare_test: bool = False  # whether `evaluate` can still score an untouched test split


def train(
    config: Config,
    data: Source | None = None,
    *,
    workdir: str | os.PathLike[str],
    init: str | os.PathLike[str] | None = None,
    fork: str | os.PathLike[str] | None = None,
    step: int | None = None,
    profile: bool = False,
) -> Result:
    """Trains a detector in `workdir`, or goes on with the same run there, and scores it.

    Args:
        config: The experiment.
        data: A folder, `tfds:NAME` or a `Dataset`. By default, the config's own.
        workdir: A new or empty folder, or one that holds this very run.
        init: Another run, whose weights to start from.
        fork: Another run on the same data, to go on from with this config's settings.
        step: The checkpoint of `fork` to go on from. By default, its newest.
        profile: Whether to trace a few steps for the profiler.

    Raises:
        UserError: For a wrong file or setting, a loss that is not finite, or a failed write.
        Interrupted: After Ctrl-C or SIGTERM, once the state is saved.
    """
    began = time.monotonic()
    if config.minutes and config.steps:
        raise UserError("A run's length is its minutes or its steps. Set the other to None.")
    keep_scratch_memory()
    run, devices = run_folder(workdir), Devices()
    origin = Origin.of(init, fork, step)
    earlier = run if has_begun(run) else fork
    config = with_repeats_of(earlier, config)
    inputs = read_inputs(config, data, earlier)
    with contextlib.ExitStack() as stack:
        confirm_claim = on_first_host(lambda: stack.enter_context(claim(run)))
        config, plan, blueprint, checkpoint, last, resumed = begin_or_resume(
            run, config, inputs, origin
        )
        unused = report_unused(config, inputs) if earlier else []
        network = _network(config, blueprint.for_training(), devices)
        train_step = TrainStep(config, network, config.steps or last, devices)
        check_parts(train_step, checkpoint.weights)
        timed = None if resumed else config.minutes
        introduce(inputs, train_step, {n: c for n, c in plan.items() if n != "steps" or not timed})

        first = checkpoint.step
        batches = make_batches(config, inputs.splits.train, bool(blueprint.preprocess.pictures))
        test = held_out(inputs.splits.test, recall(run, inputs.dataset, own_split=True))
        writer = Writer(run, first, config.keep_checkpoints, confirm_claim)
        stack.callback(writer.close)
        review = Review(train_step, blueprint, test, writer.log, functools.partial(end_early, run))
        start, compiled = to_state(checkpoint, train_step.init), compile_step(train_step)
        if timed:
            length = measure_length(compiled, start, batches, review, began)
            store_length(run, length)
            announce({"steps": length})
            last = batches.length = length.value
            config = dataclasses.replace(config, steps=last)
            train_step = review.train_step = TrainStep(config, network, last, devices)
            if last >= TABLE_STEPS:  # so long a run has its schedule compiled in
                compiled = compile_step(train_step)
        log.info("Length: %s steps of %d images", f"{train_step.steps:,}", config.batch_size)
        state = devices.replicate(start)
        del checkpoint, start

        try:
            trace, curve = str(run) if profile else None, HeldOutCurve(review)
            state = run_steps(
                train_step,
                state,
                range(first, last),
                batches,
                writer,
                review,
                trace,
                curve,
                compiled,
            )
        except Diverged as error:
            writer.wait()
            origin = Origin(*map(read_record(run).get, Origin._fields))
            raise divergence(run, str(error), config, origin.arguments) from None
        del batches  # with its decoded pictures
        on_first_host(writer.raise_failure)
        if (reached := int(state.step)) < last and not review.ended:
            raise Interrupted(f"Stopped and saved at step {reached}. The same command goes on.")

        detector = review.detector_of(state)
        if config.threshold == "auto":
            detector = _with_fitted_threshold(detector, inputs.splits.train)
            store_threshold(run, detector.blueprint.threshold)
        scores = predict_and_score(detector, test, inputs.classes)[1] if test else None
        if scores:
            on_first_host(lambda: write_json(run / SCORES, scores.to_json()))
    spare_test = bool(inputs.source) and has_spare_test(inputs.dataset, inputs.splits)
    return Result(detector, inputs.splits.test_name, test, scores, unused, spare_test)


def _with_fitted_threshold(detector: Detector, trained_on: Sequence[Example]) -> Detector:
    if (threshold := fit_threshold(detector, trained_on)) is None:
        log.warning("No threshold is fitted: the model finds nothing in its training pictures.")
        return detector
    log.info("Chose threshold=%g: it balances misses and false alarms in training", threshold)
    return detector.with_threshold(threshold)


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
