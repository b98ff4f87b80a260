"""`ssd-jax sweep`."""

import dataclasses
import itertools
import re
from typing import Annotated, Any

import tyro

from ssd_jax.cli.overrides import changes, mirror, take_out, typed_names
from ssd_jax.cli.runtime import start_jax
from ssd_jax.core.errors import UserError
from ssd_jax.one_call import run_name
from ssd_jax.runs.comparison import compare, table
from ssd_jax.runs.record import is_run
from ssd_jax.training import Config, load_config
from ssd_jax.training.overrides import override
from ssd_jax.training.sweep import sweep

Repeated = tyro.conf.UseAppendAction[tuple[str, ...]]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Train configs over seeds and settings, score them on validation images, and compare them.

    --config.NAME=VALUE sets a value in every run. The same command goes on where it stopped.
    """

    config: Annotated[Repeated, tyro.conf.arg(metavar="FILE|NAME")] = ()
    """A config, as for train. Repeat it for more. By default, finetune."""
    data: str | None = None
    """A folder of labelled images, or tfds:NAME. By default, each config's own."""
    seeds: tuple[int, ...] = (0,)
    """A run for each."""
    vary: Annotated[Repeated, tyro.conf.arg(metavar="NAME=V1,V2")] = ()
    """A setting and its values. Repeat it to try every combination."""
    out: str = "runs/sweep"
    """The folder to keep the runs in."""
    settings: tyro.conf.Suppress[tuple[str, ...]] = ()

    @classmethod
    def parse(cls, arguments: list[str]) -> "Sweep":
        """Returns the command, with its --config.NAME arguments kept for each config to parse."""
        names = [a[2:].partition("=")[0] for a in arguments if a.startswith("--config.")]
        settings, rest = take_out(arguments, names)
        parsed = tyro.cli(cls, args=rest, prog="ssd-jax sweep")
        typed = tuple(f"--{name}={value}" for name, value in settings.items())
        return dataclasses.replace(parsed, settings=typed)

    def run(self) -> int:
        start_jax()
        names_seed = any(re.match(r"(--config\.)?seed=", s) for s in (*self.settings, *self.vary))
        if names_seed or not self.seeds:
            raise UserError("Give the seeds as in --seeds 0 1 2.")
        configs: dict[str, Config] = {}
        combinations = list(itertools.product(*map(_assignments, self.vary)))
        for file in self.config or ["finetune"]:
            base = load_config(file)
            for varied, seed in itertools.product(combinations, dict.fromkeys(self.seeds)):
                typed = [*self.settings, *(f"--config.{one}" for one in (*varied, f"seed={seed}"))]
                name = run_name(file, self.data, seed, *varied)
                while name in configs:  # files of one name in two folders
                    name += "_"
                configs[name] = _configure(base, typed)
        runs, failures = sweep(configs, self.data, self.out)
        if begun := [run for run in runs if is_run(run)]:
            print(table(compare(begun)))
        return 1 if failures else 0


def _assignments(vary: str) -> list[str]:
    """Returns NAME=VALUE for each value of a --vary.

    >>> _assignments("image_size=256,(288,512)")
    ['image_size=256', 'image_size=(288,512)']
    """
    name, _, values = vary.removeprefix("config.").partition("=")
    if not (found := re.findall(r"(?:\(.*?\)+|[^,])+", values)):
        raise UserError(f"Write --vary NAME=V1,V2, not --vary {vary}.")
    return [f"{name}={value.strip()}" for value in found]


def _configure(config: Config, arguments: list[str]) -> Config:
    settings = mirror(config)
    holder: Any = dataclasses.make_dataclass("Sweep", [("config", type(settings))], frozen=True)
    parsed = tyro.cli(
        holder, default=holder(settings), args=arguments, prog="ssd-jax sweep", use_underscores=True
    )
    return override(config, changes(config, parsed.config), typed_names(arguments))
