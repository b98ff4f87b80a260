"""`ssd-jax train`."""

import argparse
import dataclasses
import logging
import re
from pathlib import Path
from typing import Annotated, Any

import jax
import tyro
from etils import epath

from ssd_jax.cli.overrides import mirror, override
from ssd_jax.cli.runtime import start_jax
from ssd_jax.core.errors import UserError
from ssd_jax.data import load_pixels
from ssd_jax.devices import Cluster
from ssd_jax.pages.drawing.boxes import draw_prediction
from ssd_jax.pages.drawing.sheet import contact_sheet
from ssd_jax.training import Config, Interrupted, Result, load_config, train

# The weights of the run given to --init fix these.
_MODEL_SETTINGS = ("backbone", "neck", "head", "image_size", "antialias", "variances", "weights")

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Machine:
    """The arguments that must take effect before a config file can use JAX."""

    deterministic: bool = False
    """Ask a GPU for results that repeat bit for bit, at some cost in speed."""
    cluster: Cluster = dataclasses.field(default_factory=Cluster)


@dataclasses.dataclass(frozen=True)
class Train(Machine):
    """Train a detector, or go on with the same run, and score it on held-out images."""

    file: Annotated[str, tyro.conf.arg(name="config", metavar="FILE|NAME")]
    """A file, or finetune (for your own data), mobile, classic, shapes, voc, voc512 or coco."""
    settings: Annotated[Any, tyro.conf.arg(name="config")]
    data: str | None = None
    """A folder of labelled images, or tfds:NAME."""
    workdir: str | None = None
    """The run's folder. By default it is runs/CONFIG-DATA-seedN."""
    init: str | None = None
    """Start from this run. Classes of the same name keep their weights."""
    profile: bool = False
    """Trace a few steps into the run's folder, for XProf or TensorBoard."""

    @classmethod
    def parse(cls, arguments: list[str]) -> "Train":
        """Starts JAX and loads the config first, because the other arguments depend on it."""
        first = argparse.ArgumentParser("ssd-jax train", add_help=False, allow_abbrev=False)
        first.add_argument(
            "--config", required={"-h", "--help"}.isdisjoint(arguments), default="finetune"
        )
        file = first.parse_known_args(arguments)[0].config
        machine, _ = tyro.cli(Machine, args=arguments, return_unknown_args=True, add_help=False)
        start_jax(machine.cluster, deterministic=machine.deterministic)
        config = load_config(file)
        parsed = tyro.cli(
            cls,
            default=cls(file, mirror(config)),
            args=arguments,
            prog="ssd-jax train",
            use_underscores=True,
            config=(tyro.conf.UsePythonSyntaxForLiteralCollections,),
        )
        changed = override(config, parsed.settings)
        for name in _MODEL_SETTINGS if parsed.init else ():
            if getattr(changed, name) != getattr(config, name):
                raise UserError(f"--init keeps that run's model, so --config.{name} cannot apply.")
        new_length = changed.epochs != config.epochs or changed.min_steps != config.min_steps
        if changed.steps and new_length:
            raise UserError("epochs and min_steps apply only with --config.steps=None.")
        return dataclasses.replace(parsed, settings=changed)

    def run(self) -> int:
        workdir = self.workdir or self._default_workdir(self.settings)
        try:
            result = train(
                self.settings, self.data, workdir=workdir, init=self.init, profile=self.profile
            )
        except Interrupted as interruption:
            log.info("%s", interruption)
            return 130  # not 0, so that a script or a scheduler does not take the run for finished
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            advice = f"--config.accumulate={2 * self.settings.accumulate} needs about half as much"
            raise UserError(f"The device ran out of memory. {advice}.") from error
        if jax.process_index() == 0:
            _print_result(result, epath.Path(workdir).expanduser())
        return 0

    def _default_workdir(self, config: Config) -> str:
        names = [Path(self.file).stem]
        if self.data:
            names.append(
                self.data if self.data.startswith("tfds:") else Path(self.data).resolve().name
            )
        return "runs/" + re.sub(r"[^\w.-]+", "-", "-".join([*names, f"seed{config.seed}"]))


def _print_result(result: Result, run: epath.Path) -> None:
    if result.scores:
        images = [load_pixels(example, at_least=(400, 400)) for example in result.held_out[:6]]
        pictures = [draw_prediction(pixels, result.detector(pixels)) for pixels in images]
        with (run / "detections.png").open("wb") as file:
            contact_sheet(pictures).save(file, "PNG")
        print(
            f"AP on {result.split}, {len(result.held_out):,} images:\n\n{result.scores.table()}\n"
        )
        print(f"Some of its detections: {run / 'detections.png'}")
    print(f"The model is in {run}")
