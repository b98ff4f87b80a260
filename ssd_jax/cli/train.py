"""`ssd-jax train`."""

import dataclasses
import shlex
from typing import Annotated, Any

import jax
import tyro
from etils import epath

from ssd_jax.cli.loading import DataSets
from ssd_jax.cli.overrides import changes, mirror, take_out, typed_names
from ssd_jax.cli.runtime import start_jax
from ssd_jax.core.errors import UserError
from ssd_jax.devices import Cluster
from ssd_jax.one_call import DETECTIONS, Request, default_config, train_and_draw
from ssd_jax.runs.record import read_blueprint
from ssd_jax.training import Result
from ssd_jax.training.config_files import config_or_stored
from ssd_jax.training.remedies import CannotGoOn, Remedy, with_added_images


@dataclasses.dataclass(frozen=True, kw_only=True)
class Process:
    """The arguments that must take effect before a config file can use JAX."""

    deterministic: bool = False
    """Ask a GPU for results that repeat bit for bit, at some cost in speed."""
    cluster: Cluster = dataclasses.field(default_factory=Cluster)


@dataclasses.dataclass(frozen=True)
class Train(Process):
    """Train a detector, or go on with the same run, and score it on held-out images."""

    file: Annotated[str | None, tyro.conf.arg(name="config", metavar="FILE|NAME")]
    """A file; finetune, accurate, large, mobile, classic, shapes, voc, voc07, voc512 or coco; or a
    run, for its stored settings. By default, the run that is resumed or forked, and else finetune,
    or accurate for large objects from --minutes=30."""
    settings: Annotated[Any, tyro.conf.arg(name="config")]
    data: DataSets = dataclasses.field(default_factory=list)
    """A folder of labelled images, or tfds:NAME. Repeat it to join data sets."""
    minutes: float | None = None
    """The time for the whole command, scoring included. The run's length follows from it."""
    workdir: str | None = None
    """The run's folder. By default it is runs/CONFIG-DATA-seedN."""
    init: str | None = None
    """Start from this run. Classes of the same name keep their weights."""
    fork: str | None = None
    """Go on from this run in a new folder, with other settings such as more steps."""
    step: int | None = None
    """The checkpoint to fork at. By default, the newest."""
    profile: bool = False
    """Trace a few steps into the run's folder, for XProf or TensorBoard."""
    typed: tyro.conf.Suppress[tuple[str, ...]] = ()
    """The command line, with its config named, from which the remedies of an error are made."""

    @classmethod
    def parse(cls, arguments: list[str]) -> "Train":
        """Starts JAX and loads the config first, because the other arguments depend on it."""
        named, _ = take_out(arguments, ["config", "data", "workdir", "fork"])
        process, _ = tyro.cli(Process, args=arguments, return_unknown_args=True, add_help=False)
        start_jax(process.cluster, deterministic=process.deterministic)
        name = named["config"] or default_config(named["data"], named["workdir"], named["fork"])
        config = config_or_stored(name)
        default = cls(named["config"], mirror(config))
        parsed = tyro.cli(
            cls, default=default, args=arguments, prog="ssd-jax train", use_underscores=True
        )
        minutes = {} if parsed.minutes is None else {"minutes": parsed.minutes}
        settings, data = changes(config, parsed.settings) | minutes, parsed.data or None
        request = Request(data, parsed.workdir, parsed._origin, settings, typed_names(arguments))
        name, config, workdir = request.prepare(name, config, is_default=not named["config"])
        typed = (*arguments, f"--config={name}")
        return dataclasses.replace(parsed, settings=config, workdir=workdir, typed=typed)

    @property
    def _origin(self) -> dict[str, Any]:
        return {"init": self.init, "fork": self.fork, "step": self.step}

    def run(self) -> int:
        try:
            options = {"workdir": self.workdir, "profile": self.profile, **self._origin}
            result = train_and_draw(self.settings, self.data or None, **options)
        except CannotGoOn as error:
            commands = (f"{one.purpose}:\n  {self._command(one)}" for one in error.remedies)
            raise UserError("\n".join([error.cause, *commands])) from None
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            advice = f"--config.accumulate={2 * self.settings.accumulate} needs about half as much"
            raise UserError(f"The device ran out of memory. {advice}.") from error
        if jax.process_index() == 0:
            run = epath.Path(str(self.workdir)).expanduser()
            if result.scores:
                print(f"AP on {result.split}, {len(result.held_out):,} images:\n")
                print(f"{result.scores.table()}\n\nSome of its detections: {run / DETECTIONS}")
            self._print_next_steps(result, run)
            print(f"The model is in {run}")
        return 0

    def _print_next_steps(self, result: Result, run: epath.Path) -> None:
        if result.unused:
            remedy = with_added_images(run, len(result.unused))
            print(f"{remedy.purpose}:\n  {self._command(remedy)}")
        if result.has_spare_test:
            command = ["ssd-jax", "evaluate", str(run), "--split=test"]
            try:
                read_blueprint(run)
            except UserError:  # the model has parts of the user's own
                command.append(f"--config={self.file}")
            purpose = "To score the test split, once, after your last change"
            print(f"{purpose}:\n  {shlex.join(command)}")

    def _command(self, remedy: Remedy) -> str:
        """Returns this command with the remedy's arguments, quoted for a shell."""
        replaced = ["config", "workdir", *self._origin, *remedy.arguments]
        dashed = (name.replace("_", "-") for name in replaced)
        named, others = take_out(self.typed, [*replaced, *dashed])
        process = [
            f"--cluster.{name}={to}"
            for name, to in vars(self.cluster).items()
            if to != getattr(Cluster, name)
        ]
        process += ["--deterministic"] * self.deterministic
        kept = [f"--config={named['config']}", *others] if remedy.keeps_settings else process
        changed = [
            f"--{name}={each}"
            for name, value in remedy.arguments.items()
            for each in (value if isinstance(value, list) else [value])
        ]
        return shlex.join(["ssd-jax", "train", *kept, *changed])
