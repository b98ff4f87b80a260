"""A run from start to finish."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Sequence

from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.data import Example
from ssd_jax.data.discovery.splits import has_spare_test
from ssd_jax.data.text import count, printable, some
from ssd_jax.devices import keep_scratch_memory, on_first_host
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.scoring import find_trained_on, held_out, predict_and_score
from ssd_jax.metrics import Scores
from ssd_jax.runs.claim import claim
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.model_files import Run
from ssd_jax.runs.record import SCORES, read_blueprint, read_record, write_json
from ssd_jax.runs.trained_on import write_members
from ssd_jax.training.config import Config
from ssd_jax.training.inputs import Inputs, Source, read_inputs, report_unused
from ssd_jax.training.loop import Diverged, run_steps
from ssd_jax.training.pace import measure_length
from ssd_jax.training.plan import Choice, Plan, plan
from ssd_jax.training.progress import introduce
from ssd_jax.training.remedies import divergence
from ssd_jax.training.review import fit_threshold
from ssd_jax.training.start import Origin, Start, first_start
from ssd_jax.training.trainer import Trainer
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


def train(
    config: Config,
    data: Source | None = None,
    *,
    workdir: Run,
    init: Run | None = None,
    fork: Run | None = None,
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
        on_first_host(lambda: stack.enter_context(claim(run)))
        planned, origin, trainer = _prepare(run, config, inputs, origin, began)
        on_first_host(lambda: write_members(run, inputs.splits))
        config, steps = planned.config, range(int(trainer.state.step), read_record(run)["steps"])
        unused = report_unused(config, inputs) if earlier else []
        introduce(inputs, trainer.train_step, planned)

        test = held_out(inputs.splits.test, find_trained_on(run, inputs.dataset, own_split=True))
        writer = stack.enter_context(contextlib.closing(Writer(run, steps.start, config)))
        trainer.state = trainer.devices.replicate(trainer.state)
        try:
            run_steps(trainer, steps, test, writer, str(run) if profile else None)
        except Diverged as error:
            writer.wait()
            raise divergence(run, str(error), config, origin.arguments) from None
        detector, reached = trainer.detector(), int(trainer.state.step)
        del trainer  # with its decoded images

        if config.threshold is None and (fitted := fit_threshold(detector, inputs.splits.train)):
            log.info("Chose threshold=%g: it gives the best F1 on training images", fitted)
            detector = detector.with_threshold(fitted)
            update_record(run, model=read_record(run)["model"] | {"threshold": fitted})
        scores = predict_and_score(detector, test, inputs.classes)[1] if test else None
        if scores:
            on_first_host(lambda: write_json(run / SCORES, scores.to_json()))
            means = scores.means._asdict().items()
            writer.tell_logger(reached, {f"final_{n}": ap for n, ap in means if ap is not None})
    spare_test = bool(inputs.source) and has_spare_test(inputs.dataset, inputs.splits)
    return Result(run, detector, inputs.splits.test_name, test, scores, unused, spare_test)


def _prepare(
    run: epath.Path, config: Config, inputs: Inputs, origin: Origin, began: float
) -> tuple[Plan, Origin, Trainer]:
    """Returns the run's plan, origin and trainer, at the last checkpoint or else newly stored."""
    config, origin, planned = identify(run, config, inputs, origin)
    if (checkpoint := last_checkpoint(run)) and planned:
        log.info("Resuming from step %d", checkpoint.step)
        update_record(run, **changeable(config, inputs))
        resumed = Start(read_blueprint(run, config.parts), checkpoint)
        return planned, origin, Trainer(planned.config, resumed, inputs.splits.train)

    require_unseen_images(config, inputs, origin)
    start, trainer = None, None

    def time_steps(config: Config) -> Choice:
        nonlocal start, trainer  # training uses what timing has compiled and decoded
        start = first_start(config, inputs, origin)
        trainer = Trainer(config, start, inputs.splits.train)
        return measure_length(trainer, inputs.splits.test, began)

    forked = read_record(origin.fork["run"]) if origin.fork else None
    planned = planned or plan(
        config, inputs.splits, inputs.classes, forked=forked, measure_length=time_steps
    )
    start = start or first_start(planned.config, inputs, origin)
    trainer = trainer or Trainer(planned.config, start, inputs.splits.train)
    trainer.set_length(planned.config)
    store_new_run(run, planned, start, inputs, origin)
    return planned, origin, trainer
