"""Beginning a run in its folder, or picking it up where it stopped."""

import dataclasses
import logging
import os
from typing import Any, NamedTuple

from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.core.parts import name_of
from ssd_jax.devices import from_every_host, on_first_host
from ssd_jax.inference.held_out import recall
from ssd_jax.models import Blueprint
from ssd_jax.models.preprocess import PictureSizes
from ssd_jax.ports import fetched
from ssd_jax.runs import checkpoints, record
from ssd_jax.runs.checkpoints import Checkpoint
from ssd_jax.runs.differences import differences
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.journal import copy_journal, read_journal
from ssd_jax.runs.model_files import HUB_PREFIX
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import Record
from ssd_jax.runs.trained_on import TrainedOn, write_trained_on
from ssd_jax.training import start
from ssd_jax.training.config import Config
from ssd_jax.training.inputs import Inputs
from ssd_jax.training.plan import Choice, Plan, follow, plan, settled, stored_plan
from ssd_jax.training.remedies import other_run
from ssd_jax.training.settings import MODEL, OPERATION, learned_settings

log = logging.getLogger(__name__)

Folder = str | os.PathLike[str]


class Origin(NamedTuple):
    """The run that this one takes its weights from, or that it forks at a step."""

    init: str | None = None
    fork: dict[str, Any] | None = None  # its `run` and `step`

    @property
    def parent(self) -> str | None:
        return self.fork["run"] if self.fork else self.init

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `train` that give this origin."""
        if self.fork:
            return {"fork": self.fork["run"], "step": self.fork["step"]}
        return {"init": self.init} if self.init else {}

    @classmethod
    def of(cls, init: Folder | None, fork: Folder | None, step: int | None) -> "Origin":
        """From `train`'s arguments."""
        if (init and fork) or (step is not None and not fork):
            raise UserError("Give either --init, or --fork and perhaps the --step to fork at.")
        if init and str(init).startswith(HUB_PREFIX):
            return cls(init=str(init))
        if not fork:
            return cls(init=str(run_folder(fetched(init))) if init else None)
        record.read_record(fork)  # which refuses a folder that is no run
        saved = checkpoints.saved_steps(fork)
        if not saved:
            raise UserError(f"{fork} has no checkpoint yet.")
        return cls(fork={"run": str(run_folder(fork)), "step": saved[-1] if step is None else step})


class Begun(NamedTuple):
    """A run that is ready for its next step."""

    config: Config  # complete, with the plan's choices
    plan: Plan
    blueprint: Blueprint
    checkpoint: Checkpoint
    last_step: int  # before `config.steps`, if a callback ended the run
    resumed: bool = False


def has_begun(run: epath.Path) -> bool:
    """A run that has logged no step has nothing to lose, and must not block its correction."""
    if not record.is_run(run):
        return False
    fork = record.read_record(run).get("fork")  # which refuses another program's run.json
    logged = (entry["step"] > (fork["step"] if fork else 0) for entry in read_journal(run))
    return bool(checkpoints.saved_steps(run)) or any(logged)


def begin_or_resume(run: epath.Path, config: Config, inputs: Inputs, origin: Origin) -> Begun:
    """The run's detector and its last good state. A folder with another run is refused."""
    begun, named_parent = has_begun(run), origin.parent
    if not origin.parent and record.is_run(run):
        stored = record.read_record(run)
        # Stored settings name no weights where another run gave them, so they need that run.
        if begun or not differences(_model_in(stored), describe(learned_settings(config))):
            origin = Origin(*map(stored.get, Origin._fields))
    if origin.parent:
        owner = run if begun else origin.parent
        config = start.with_model_of(config, record.read_blueprint(owner, config.parts))
    if begun or origin.fork:
        kept = run if begun else origin.fork["run"]  # type: ignore[index]
        with record.blaming_the_record(kept):
            config = settled(config, record.read_record(kept).get("settings") or describe(config))
    if begun and (changed := _differences_from(run, config, inputs, origin)):
        raise other_run(run, changed, config, inputs, origin.arguments, not named_parent)
    checkpoint = checkpoints.restore(run)
    step = checkpoint.step if checkpoint else 0
    if len(set(from_every_host(step))) > 1:
        raise UserError(f"The hosts find different checkpoints in {run}. They must share it.")
    on_first_host(lambda: checkpoints.set_aside_after(run, step))
    return (
        _resume(run, config, inputs, checkpoint)
        if checkpoint
        else _begin(run, config, inputs, origin)
    )


def end_early(run: epath.Path, step: int) -> None:
    """Makes this step the run's last, so that the same command does not go on."""
    on_first_host(lambda: record.write_record(run, record.read_record(run) | {"steps": step}))


def store_length(run: epath.Path, length: Choice) -> None:
    """Makes this the plan's choice of steps."""

    def write() -> None:
        stored = record.read_record(run)
        choices = stored["plan"] | describe({"steps": length})
        record.write_record(run, stored | {"plan": choices, "steps": length.value})

    on_first_host(write)


def store_threshold(run: epath.Path, threshold: float) -> None:
    """Makes this the threshold of the run's detector."""

    def write() -> None:
        stored = record.read_record(run)
        record.write_record(run, stored | {"model": stored["model"] | {"threshold": threshold}})

    on_first_host(write)


def _resume(run: epath.Path, config: Config, inputs: Inputs, checkpoint: Checkpoint) -> Begun:
    log.info("Resuming from step %d", checkpoint.step)
    stored, blueprint = record.read_record(run), record.read_blueprint(run, config.parts)
    with record.blaming_the_record(run):
        choices = stored_plan(stored)
        complete = follow(config, choices)
        if not 0 < stored["steps"] <= complete.steps:
            raise ValueError(f"it cannot end at step {stored['steps']}")
    on_first_host(lambda: record.write_record(run, stored | _changeable(config, inputs)))
    return Begun(complete, choices, blueprint, checkpoint, stored["steps"], resumed=True)


def _begin(run: epath.Path, config: Config, inputs: Inputs, origin: Origin) -> Begun:
    pictures: PictureSizes | None = PictureSizes.of(
        [(e.height, e.width) for e in inputs.splits.train]
    )
    forked = stored_plan(record.read_record(origin.fork["run"])) if origin.fork else None
    choices = plan(config, inputs.splits, inputs.classes, forked)
    if origin.fork:
        old = record.read_blueprint(origin.fork["run"], config.parts).preprocess
        pictures = old.pictures
        kept = {"tones": old.tones, "picture_size": old.window and old.size}
        choices |= {
            n: Choice(kept[n], "as in the run that is forked") for n in kept if n in choices
        }
    complete, parent = follow(config, choices), origin.parent
    assert complete.steps
    if origin.fork:
        blueprint, checkpoint = _forked(complete, inputs, **origin.fork)
        revision = None
    else:
        blueprint, weights, revision = (
            start.from_run(complete, inputs.classes, parent)
            if parent
            else start.from_backbone(complete, inputs.classes)
        )
        checkpoint = Checkpoint(0, weights, {})
    preprocess = dataclasses.replace(blueprint.preprocess, pictures=pictures)
    blueprint = dataclasses.replace(blueprint, preprocess=preprocess)
    history = {
        "settings": learned_settings(config),
        "plan": choices,
        "steps": complete.steps,
        "data": inputs.identity(),
        "category_ids": inputs.category_ids,
        "weights_revision": revision,
        **origin._asdict(),
    }

    inherited = recall(parent, inputs.dataset) if parent else TrainedOn()

    def write() -> None:
        write_trained_on(run, inherited.plus(inputs.splits.train))
        stored = record.make_record(blueprint, **history) | _changeable(config, inputs)
        record.write_record(run, stored)
        if origin.fork:  # so that its curves are whole
            copy_journal(origin.fork["run"], checkpoint.step, run)

    on_first_host(write)
    return Begun(complete, choices, blueprint, checkpoint, complete.steps)


def _forked(config: Config, inputs: Inputs, run: str, step: int) -> tuple[Blueprint, Checkpoint]:
    if changed := differences(
        record.read_record(run).get("data"), describe(inputs.identity()), "data"
    ):
        lines = [f"A fork trains on the data of {run}, but:", *changed]
        raise UserError("\n  ".join(lines) + "\nFor other data, start from it with --init.")
    if not config.minutes and (not config.steps or config.steps <= step):
        raise UserError(
            f"{run} is at step {step}, so a fork needs --minutes, or --config.steps above that."
        )
    old = record.read_blueprint(run, config.parts)
    if old.outputs != config.outputs:
        raise UserError(
            f"A fork keeps the further outputs of {run}, {old.outputs}, but the config has"
            f" {config.outputs}. For others, start from it with --init."
        )
    log.info("Start: step %d of %s", step, run)
    checkpoint = checkpoints.restore(run, step)
    assert checkpoint
    blueprint = config.blueprint(inputs.classes)
    return dataclasses.replace(blueprint, normalization=old.normalization), checkpoint


def _changeable(config: Config, inputs: Inputs) -> Record:
    """The data may move, and a run may go on in another way."""
    operation = {name: getattr(config, name) for name in OPERATION}
    data = {"source": inputs.source, "reading": config.reading}
    return describe(data | {"operation": operation, "callbacks": [*map(name_of, config.callbacks)]})


def _model_in(stored: Record) -> dict[str, Any]:
    return {name: stored.get("settings", {}).get(name) for name in MODEL}


def _differences_from(run: epath.Path, config: Config, inputs: Inputs, origin: Origin) -> list[str]:
    stored = record.read_record(run)
    settings = learned_settings(config)
    if origin.parent:  # the model's were just taken from the record
        settings |= _model_in(stored)
    identity = describe({"settings": settings, "data": inputs.identity(), **origin._asdict()})
    with record.blaming_the_record(run):
        return differences({key: stored.get(key) for key in identity}, identity)
