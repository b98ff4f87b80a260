"""A run from start to finish."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.data import Example
from ssd_jax.data.batches import Batches
from ssd_jax.data.discovery.splits import has_spare_test
from ssd_jax.data.text import count, printable, some
from ssd_jax.devices import Devices, keep_scratch_memory, on_first_host
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.scoring import find_trained_on, held_out, predict_and_score
from ssd_jax.metrics import Scores
from ssd_jax.runs.claim import claim
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.record import SCORES, read_blueprint, read_record, write_json
from ssd_jax.runs.trained_on import write_members
from ssd_jax.training.config import Config
from ssd_jax.training.feed import make_batches
from ssd_jax.training.inputs import Inputs, Source, read_inputs, report_unused
from ssd_jax.training.loop import Compiled, Diverged, Interrupted, compile_step, run_steps
from ssd_jax.training.pace import measure_length
from ssd_jax.training.plan import Choice, Plan, plan
from ssd_jax.training.progress import introduce
from ssd_jax.training.remedies import divergence
from ssd_jax.training.review import HeldOutCurve, Review, fit_threshold
from ssd_jax.training.start import Origin, RunPath, Start, first_start
from ssd_jax.training.state import State, to_state
from ssd_jax.training.step import TABLE_STEPS, TrainStep, training_network
from ssd_jax.training.workdir import (
    changeable,
    has_begun,
    identify,
    last_checkpoint,
    require_unseen_images,
    store_new_run,
    update_record,
)
from ssd_jax.training.writer import Writer

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """A finished run."""

    workdir: epath.Path
    detector: Detector
    split: str
    held_out: Sequence[Example]
    scores: Scores | None  # None if nothing was held out
    unused: Sequence[str] = ()  # the names of labelled images that were added after it began
    has_spare_test: bool = False  # whether `evaluate` can still score an untouched test split

    def __repr__(self) -> str:
        lines = [f"The run in {self.workdir}", f"Classes: {some(self.detector.classes)}"]
        if self.scores and self.scores.map_area is not None:
            lines.append(
                f"On {self.split}, {count(len(self.held_out), 'image')}: area mAP"
                f" {self.scores.map_area:.3f}, COCO AP {self.scores.coco_ap:.3f}"
            )
        return "\n".join(map(printable, lines))


class _Trainer(NamedTuple):
    """What training needs that is slow to build. None of it depends on the run's length."""

    start: Start
    state: State
    compiled: Compiled
    batches: Batches
    review: Review

    @classmethod
    def build(cls, config: Config, start: Start, inputs: Inputs) -> "_Trainer":
        network = training_network(config, start.blueprint)
        train_step = TrainStep(config, network, config.steps, Devices())
        train_step.check(start.checkpoint.weights)
        state = to_state(start.checkpoint, train_step.init)
        batches = make_batches(config, inputs.splits.train, start.blueprint.preprocess)
        review = Review(train_step, start.blueprint, inputs.splits.test)
        return cls(start, state, compile_step(train_step), batches, review)

    def with_length_of(self, config: Config) -> "_Trainer":
        train_step = dataclasses.replace(self.review.train_step, config=config, steps=config.steps)
        # So long a run has its schedule compiled in.
        compiled = compile_step(train_step) if config.steps >= TABLE_STEPS else self.compiled
        self.batches.length = config.steps
        review = dataclasses.replace(self.review, train_step=train_step)
        return self._replace(compiled=compiled, review=review)


def train(
    config: Config,
    data: Source | None = None,
    *,
    workdir: RunPath,
    init: RunPath | None = None,
    fork: RunPath | None = None,
    step: int | None = None,
    profile: bool = False,
) -> Result:
    """Trains a detector in `workdir`, or resumes the same run there, and scores it.

    Args:
        config: The experiment.
        data: A folder, `tfds:NAME`, a `Dataset` or a list of them. By default, the config's own.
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
    run, origin = run_folder(workdir), Origin.of(init, fork, step)
    earlier = run if has_begun(run) else fork
    inputs = read_inputs(config, data, earlier)
    with contextlib.ExitStack() as stack:
        confirm_claim = on_first_host(lambda: stack.enter_context(claim(run)))
        config, origin, planned = identify(run, config, inputs, origin)
        planned, trainer = _prepare(run, config, planned, inputs, origin, began)
        on_first_host(lambda: write_members(run, inputs.splits))
        config, first, last = planned.config, int(trainer.state.step), read_record(run)["steps"]
        unused = report_unused(config, inputs) if earlier else []
        introduce(inputs, trainer.review.train_step, planned)

        test = held_out(inputs.splits.test, find_trained_on(run, inputs.dataset, own_split=True))
        writer = Writer(run, first, config.keep_checkpoints, confirm_claim, config.logger)
        stack.callback(writer.close)
        end_run = functools.partial(update_record, run)
        review = dataclasses.replace(trainer.review, held_out=test, write=writer.log, end=end_run)
        state = review.train_step.devices.replicate(trainer.state)
        batches, compiled = trainer.batches, trainer.compiled
        del trainer  # with its copy of the weights
        try:
            state = run_steps(
                review.train_step,
                state,
                range(first, last),
                batches,
                writer,
                review,
                str(run) if profile else None,
                HeldOutCurve(review),
                compiled,
            )
        except Diverged as error:
            writer.wait()
            raise divergence(run, str(error), config, origin.arguments) from None
        del batches  # with its decoded images
        on_first_host(writer.raise_failure)
        if (reached := int(state.step)) < last and not review.ended:
            raise Interrupted(f"Stopped and saved at step {reached}. The same command goes on.")

        detector = review.detector_of(state)
        if config.threshold is None:
            detector = _with_fitted_threshold(detector, inputs.splits.train)
            fitted = {"threshold": detector.blueprint.threshold}
            update_record(run, model=read_record(run)["model"] | fitted)
        scores = predict_and_score(detector, test, inputs.classes)[1] if test else None
        if scores:
            on_first_host(lambda: write_json(run / SCORES, scores.to_json()))
            means = scores.means._asdict().items()
            writer.tell_logger(reached, {f"final_{n}": ap for n, ap in means if ap is not None})
    spare_test = bool(inputs.source) and has_spare_test(inputs.dataset, inputs.splits)
    return Result(run, detector, inputs.splits.test_name, test, scores, unused, spare_test)


def _prepare(
    run: epath.Path,
    config: Config,
    planned: Plan | None,
    inputs: Inputs,
    origin: Origin,
    began: float,
) -> tuple[Plan, _Trainer]:
    """Returns the run's plan and its trainer, at the last checkpoint or else newly stored."""
    if (checkpoint := last_checkpoint(run)) and planned:
        log.info("Resuming from step %d", checkpoint.step)
        update_record(run, **changeable(config, inputs))
        start = Start(read_blueprint(run, config.parts), checkpoint)
        return planned, _Trainer.build(planned.config, start, inputs)

    require_unseen_images(config, inputs, origin)
    trainer: _Trainer | None = None

    def trainer_for(config: Config) -> _Trainer:
        nonlocal trainer  # training uses what timing has compiled and decoded
        trainer = trainer or _Trainer.build(config, first_start(config, inputs, origin), inputs)
        return trainer.with_length_of(config)

    def time_steps(config: Config) -> Choice:
        _, state, compiled, batches, review = trainer_for(config)
        return measure_length(compiled, state, batches, review, began)

    forked = read_record(origin.fork["run"]) if origin.fork else None
    planned = planned or plan(
        config, inputs.splits, inputs.classes, forked=forked, measure_length=time_steps
    )
    ready = trainer_for(planned.config)
    store_new_run(run, planned, ready.start, inputs, origin)
    return planned, ready


def _with_fitted_threshold(detector: Detector, trained_on: Sequence[Example]) -> Detector:
    if (threshold := fit_threshold(detector, trained_on)) is None:
        log.warning("No threshold is fitted: the model finds nothing in its training images.")
        return detector
    log.info("Chose threshold=%g: it gives the best F1 on training images", threshold)
    return detector.with_threshold(threshold)
