"""Beginning a run in its folder, or picking it up where it stopped."""

import logging
import os
from typing import Any

from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.devices import from_every_host, on_first_host
from ssd_jax.metrics.caps import most_objects
from ssd_jax.models import Blueprint
from ssd_jax.runs import checkpoints, record
from ssd_jax.runs.checkpoints import Checkpoint
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.parts import describe, differences
from ssd_jax.training import start
from ssd_jax.training.config import OPERATIONAL, Config
from ssd_jax.training.inputs import Inputs

log = logging.getLogger(__name__)


def begin_or_resume(
    run: epath.Path, config: Config, inputs: Inputs, init: str | os.PathLike[str] | None
) -> tuple[Blueprint, Checkpoint]:
    """The run's detector and its last good state. A folder with another run is refused."""
    settings = {name: value for name, value in vars(config).items() if name not in OPERATIONAL}
    parent = epath.Path(init).expanduser().resolve() if init else None
    identity = {"settings": settings, "data": inputs.identity(), "init": parent and parent.name}
    origin = {"source": inputs.source, "reading": config.reading}  # the data may move
    if (run / record.RECORD).exists():
        _refuse_other_run(run, describe(identity))
    checkpoint = checkpoints.restore(run)
    step = checkpoint.step if checkpoint else 0
    if len(set(from_every_host(step))) > 1:
        raise UserError(f"The hosts find different checkpoints in {run}. They must share it.")
    on_first_host(lambda: checkpoints.set_aside_after(run, step))
    if checkpoint:
        log.info("Resuming from step %d", step)
        updated = record.read_record(run) | describe(origin)
        on_first_host(lambda: record.write_json(run / record.RECORD, updated))
        return record.read_blueprint(run, config.own_parts()), checkpoint

    if parent:
        blueprint, weights = start.from_run(config, inputs.classes, parent)
    else:
        blueprint, weights = start.from_backbone(config, inputs.classes)
    blueprint = blueprint.with_room_for(most_objects(inputs.splits.train))

    def write() -> None:
        digests = {example.digest for example in inputs.splits.train}
        digests |= record.read_trained_on(parent) if parent else set()
        record.write_whole(run / record.TRAINED_ON, "\n".join(sorted(digests)))
        steps = config.total_steps(len(inputs.splits.train))
        history = {"steps": steps, **origin, "category_ids": inputs.category_ids, **identity}
        record.write_json(run / record.RECORD, record.make_record(blueprint, **history))

    on_first_host(write)
    return blueprint, Checkpoint(0, weights, {})


def _refuse_other_run(run: epath.Path, identity: dict[str, Any]) -> None:
    stored = record.read_record(run)  # which refuses another program's file of that name
    if not (checkpoints.saved_steps(run) or read_journal(run)):
        return  # a run that logged no step has nothing to lose, and must not block its correction
    if changed := differences({key: stored.get(key) for key in identity}, identity):
        lines = [f"{run} holds a different run:", *changed]
        raise UserError("\n  ".join(lines) + "\nChoose another --workdir, or delete that one.")
