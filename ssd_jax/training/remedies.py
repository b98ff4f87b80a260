"""What to do about a run that cannot go on, as arguments that the command prints ready to paste."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.data.text import count
from ssd_jax.runs import checkpoints
from ssd_jax.runs.differences import differences
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import read_record
from ssd_jax.training.config import Config
from ssd_jax.training.inputs import Inputs, read_inputs
from ssd_jax.training.plan import plan
from ssd_jax.training.settings import MODEL, stored_config

# With another value of one of these, a checkpoint's optimizer state no longer fits.
_SHAPE_THE_STATE = ("outputs", "optimizer", "frozen_stages", "frozen_batch_norm", "scored_weights")


class Remedy(NamedTuple):
    """A call of `train` that works where another has failed."""

    purpose: str
    arguments: Mapping[str, Any]  # in place of the failed call's workdir, init, fork and step
    keeps_settings: bool = True  # whether the failed call's config and data stay


class CannotGoOn(UserError):
    """A run was refused or has diverged. The message gives the remedies as Python's arguments."""

    def __init__(self, cause: str, remedies: Sequence[Remedy]) -> None:
        self.cause, self.remedies = cause, remedies
        lines = [
            f"{purpose}: "
            + ("" if keeps_settings else f"config=stored_config({arguments['workdir']!r}), ")
            + ", ".join(
                f"{name.removeprefix('config.')}={value!r}" for name, value in arguments.items()
            )
            for purpose, arguments, keeps_settings in remedies
        ]
        super().__init__("\n".join([cause, *lines]))


def other_run(
    run: epath.Path,
    changed: Sequence[str],
    config: Config,
    inputs: Inputs,
    origin: Mapping[str, Any],
    may_be_parent: bool,
) -> CannotGoOn:
    """Returns the error for a folder whose run differs from the one that was asked for.

    Args:
        run: The folder.
        changed: A line for each difference, which begins with its dotted name.
        config: The config that was asked for.
        inputs: The data that was asked for.
        origin: The `init`, or the `fork` and `step`, that the new run would start from.
        may_be_parent: Whether to offer this run as the origin, because the user named none.
    """
    cause, remedies = "\n  ".join([f"{run} holds a different run:", *changed]), []
    if inputs.source and _resumes_on(run, inputs):
        arguments = {"workdir": str(run), "data": inputs.source}
        remedies.append(Remedy("To resume it with its own settings", arguments, False))
    else:
        cause += "\nIt resumes only with the command that began it, on the data as it was then."
    names = [line.removeprefix("the code of ").split()[0] for line in changed]
    workdirs = _unused_beside(run)
    if may_be_parent and not _any_of(names, [f"config.{name}" for name in MODEL]):
        forkable = not _any_of(names, ["data", *(f"config.{n}" for n in _SHAPE_THE_STATE)])
        if forkable and (step := _last_step_before_the_end(run, config, inputs)):
            fork = {**next(workdirs), "fork": str(run), "step": step}
            remedies.append(Remedy(f"To go on from its step {step} with this change", fork))
        elif checkpoints.saved_steps(run):
            init = {**next(workdirs), "init": str(run)}
            remedies.append(Remedy("To start from its weights", init))
    remedies.append(Remedy("To train in a new folder", {**next(workdirs), **origin}))
    return CannotGoOn(cause, remedies)


def divergence(
    run: epath.Path, cause: str, config: Config, origin: Mapping[str, Any]
) -> CannotGoOn:
    """Returns the error for a loss that is no longer finite, whose remedy is a lower rate."""
    rate = float(f"{config.learning_rate / 3:.2g}")
    purpose = "To start again at a lower rate"
    if saved := checkpoints.saved_steps(run):
        cause += f"\nThe checkpoints of steps {', '.join(map(str, saved))} are kept."
        purpose, origin = "To go on from one at a lower rate", {"fork": str(run), "step": saved[-1]}
    arguments = {**next(_unused_beside(run)), **origin, "config.learning_rate": rate}
    return CannotGoOn(cause, [Remedy(purpose, arguments)])


def with_added_images(run: epath.Path, number: int) -> Remedy:
    """Returns the remedy for a run that leaves this many labelled images unused."""
    purpose = f"To start a new run from it that also uses the {count(number, 'added image')}"
    return Remedy(purpose, next(_unused_beside(run)) | {"init": str(run)})


def _resumes_on(run: epath.Path, inputs: Inputs) -> bool:
    """Returns whether the run's stored config is complete, and finds its splits in this data."""
    try:
        own = read_inputs(stored_config(run), inputs.dataset, run)
    except UserError:
        return False
    return not differences(read_record(run)["data"], describe(own.identity()))


def _last_step_before_the_end(run: epath.Path, config: Config, inputs: Inputs) -> int | None:
    """Returns the run's newest checkpoint from which `config` still has steps to take."""
    end = config.steps or math.inf
    if not (config.steps or config.minutes):
        end = plan(config, inputs.splits, inputs.classes).config.steps
    return max((step for step in checkpoints.saved_steps(run) if step < end), default=None)


def _any_of(names: Iterable[str], settings: Sequence[str]) -> bool:
    return any(f"{name}.".startswith(f"{setting}.") for name in names for setting in settings)


def _unused_beside(run: epath.Path) -> Iterator[dict[str, Any]]:
    """Yields a `workdir` argument for each free name beside the run."""
    folders = (run.with_name(f"{run.name}-{number}") for number in itertools.count(2))
    return ({"workdir": str(folder)} for folder in folders if not folder.exists())
