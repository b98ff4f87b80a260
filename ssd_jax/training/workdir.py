"""A run's folder during training: which run it holds, where that stopped, and its record."""

from typing import Any

from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.core.parts import name_of
from ssd_jax.devices import from_every_host, on_first_host
from ssd_jax.inference.scoring import find_trained_on
from ssd_jax.runs import checkpoints, record
from ssd_jax.runs.checkpoints import Checkpoint
from ssd_jax.runs.differences import differences
from ssd_jax.runs.journal import copy_journal, read_journal
from ssd_jax.runs.model_files import BUILTIN
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import Record
from ssd_jax.runs.trained_on import TrainedOn, write_trained_on
from ssd_jax.training.config import Config
from ssd_jax.training.inputs import Inputs
from ssd_jax.training.plan import Plan, stored_plan
from ssd_jax.training.remedies import other_run
from ssd_jax.training.settings import MODEL, OPERATION, learned_settings
from ssd_jax.training.start import Origin, Start, with_model_of

IMAGENET_WEIGHTS = "timm/mobilenetv3_large_100.ra_in1k"


def has_begun(run: epath.Path) -> bool:
    """Returns whether the run has logged a step. Until then, another command may replace it."""
    if not record.is_run(run):
        return False
    fork = record.read_record(run).get("fork")  # which refuses another program's run.json
    logged = (entry["step"] > (fork["step"] if fork else 0) for entry in read_journal(run))
    return bool(checkpoints.saved_steps(run)) or any(logged)


def identify(
    run: epath.Path, config: Config, inputs: Inputs, given: Origin
) -> tuple[Config, Origin, Plan | None]:
    """Returns the config with any parent's model, the origin, and the plan if the run has begun.

    Raises:
        CannotGoOn: If the folder holds a run with other settings, other data or another origin.
    """
    begun, origin = has_begun(run), given
    stored = record.read_record(run) if record.is_run(run) else {}
    # Stored settings name no weights where a parent gave them, so they need that parent again.
    if not given.parent and (
        begun or not differences(_model_in(stored), describe(learned_settings(config)))
    ):
        origin = Origin(*map(stored.get, Origin._fields))
    if origin.parent:
        owner = run if begun else origin.parent
        config = with_model_of(config, record.read_blueprint(owner, config.parts))
    if not begun:
        return config, origin, None
    with record.blaming_the_record(run):
        planned = stored_plan(config, stored)
        settings = learned_settings(planned.config)
        if origin.parent:  # the model's settings were just taken from the record
            settings |= _model_in(stored)
        if config.precision == "auto" and "precision" in planned.reasons:
            settings["precision"] = stored["config"]["precision"]  # other devices are no change
        asked = describe({"config": settings, "data": inputs.identity(), **origin._asdict()})
        changed = differences({key: stored.get(key) for key in asked}, asked)
        if not (changed or 0 < stored["steps"] <= planned.config.steps):
            raise ValueError(f"it cannot end at step {stored['steps']}")
    if changed:
        raise other_run(run, changed, config, inputs, origin.arguments, not given.parent)
    return config, origin, planned


def last_checkpoint(run: epath.Path) -> Checkpoint | None:
    """Returns the newest checkpoint that can be read, and sets any later, damaged ones aside."""
    checkpoint = checkpoints.restore(run)
    step = checkpoint.step if checkpoint else 0
    if len(set(from_every_host(step))) > 1:
        raise UserError(f"The hosts find different checkpoints in {run}. They must share it.")
    on_first_host(lambda: checkpoints.set_aside_after(run, step))
    return checkpoint


def require_unseen_images(config: Config, inputs: Inputs, origin: Origin) -> None:
    """Refuses to start from the package's detector if it was trained on every held-out image."""
    test = inputs.splits.test
    is_its_child = BUILTIN in (config.weights, origin.init)
    if is_its_child and test and not find_trained_on(BUILTIN, inputs.dataset).unseen(test):
        raise UserError(
            f"{BUILTIN} was trained on all the images of {inputs.splits.test_name}, so none could"
            f" be scored. Start from ImageNet's weights with --config.weights={IMAGENET_WEIGHTS}"
            + (" in place of --init." if origin.init else ".")
        )


def store_new_run(
    run: epath.Path, planned: Plan, start: Start, inputs: Inputs, origin: Origin
) -> None:
    """Writes the record of a run before its first step, and the images that it is trained on."""
    history = {
        "config": learned_settings(planned.config),
        "reasons": planned.reasons,
        "steps": planned.config.steps,
        "data": inputs.identity(),
        "category_ids": inputs.dataset.category_ids_for(inputs.splits.test),
        "weights_revision": start.revision,
        **origin._asdict(),
        **changeable(planned.config, inputs),
    }
    ancestor = BUILTIN if planned.config.weights == BUILTIN else origin.parent
    inherited = find_trained_on(ancestor, inputs.dataset) if ancestor else TrainedOn()

    def write() -> None:
        write_trained_on(run, inherited.plus(inputs.splits.train))
        record.write_record(run, record.make_record(start.blueprint, **history))
        if origin.fork:  # so that its curves are whole
            copy_journal(origin.fork["run"], start.checkpoint.step, run)

    on_first_host(write)


def update_record(run: epath.Path, **entries: Any) -> None:
    """Replaces entries of the record: a result of training, or those that are `changeable`."""
    on_first_host(lambda: record.write_record(run, record.read_record(run) | describe(entries)))


def changeable(config: Config, inputs: Inputs) -> Record:
    """Returns the record's entries that resuming updates: where the data lies and how it is read.

    The settings of `OPERATION` and the callbacks' names are among them too.
    """
    return {
        "source": inputs.source,
        "reading": inputs.reading,
        "operation": {name: getattr(config, name) for name in OPERATION},
        "callbacks": [name_of(callback) for callback in config.callbacks],
    }


def _model_in(stored: Record) -> dict[str, Any]:
    return {name: stored.get("config", {}).get(name) for name in MODEL}
