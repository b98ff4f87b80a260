"""What a run tells its user: its first lines, the progress bar and the logged means."""

import logging
import math
import sys
import time
from collections.abc import Callable, Mapping

import jax
from tqdm import tqdm

from ssd_jax.data import printable
from ssd_jax.runs.parts import describe
from ssd_jax.training.inputs import Inputs
from ssd_jax.training.step import TrainStep

log = logging.getLogger(__name__)


def introduce(inputs: Inputs, train_step: TrainStep) -> None:
    """Names the devices, splits, classes, model and augmentation."""
    config, network, splits = train_step.config, train_step.network, inputs.splits
    priors = network.blueprint.priors
    sizes = {name: math.prod(shape) for name, shape in network.shapes.items()}
    augment = describe(config.augment)
    lines = {
        "Devices": f"{train_step.devices}, computing in {config.dtype()}",
        "Train on": f"{splits.train_name}, {len(splits.train):,} images",
        "Score on": f"{splits.test_name}, {len(splits.test):,} images",
        "Classes": ", ".join(inputs.classes),
        "Model": f"{type(network.backbone).__name__} at {'×'.join(map(str, priors.image_size))},"
        f" {sum(level.count for level in priors.levels):,} priors,"
        f" {sum(sizes[name] for name in network.trainable):,} trained parameters",
        "Augmentation": ", ".join(f"{name}={value}" for name, value in augment["keywords"].items())
        or augment["call"],
        "Length": f"{train_step.steps:,} steps of {config.batch_size} images",
    }
    for name, text in lines.items():
        log.info("%s: %s", name, printable(text))


class Progress:
    """Takes each step's scalars, shows the bar, and passes their means on to `write`."""

    def __init__(
        self, train_step: TrainStep, write: Callable[[int, Mapping[str, float]], None]
    ) -> None:
        self._config, self._steps, self._write = train_step.config, train_step.steps, write
        self._bar: tqdm | None = None
        self._window: list[Mapping[str, float]] = []
        self._first, self._since = 0, (0, 0.0)

    def update(self, step: int, scalars: Mapping[str, float]) -> None:
        """Counts `step`, from 1, as done."""
        self._window.append(scalars)
        speed = {}
        if self._bar is None:  # only now, so that compiling counts in neither speed nor time left
            self._bar = self._open_bar(step)
            self._first, self._since = step, (step, time.perf_counter())
        else:
            images = (step - self._since[0]) * self._config.batch_size
            speed = {"images_per_second": images / (time.perf_counter() - self._since[1])}
            text = f"{speed['images_per_second']:,.1f} images/s, loss {scalars['loss']:.3f}"
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update()
            if step == self._first + 2:  # the time left shows early, even in a log file
                self._bar.refresh()
        if step % self._config.log_every == 0 or step == self._steps:
            means = {
                name: sum(one[name] for one in self._window) / len(self._window) for name in scalars
            }
            self._write(step, means | speed)
            self._window, self._since = [], (step, time.perf_counter())

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _open_bar(self, step: int) -> tqdm:
        interval = 0.2 if sys.stderr.isatty() else 30  # a log file needs few lines
        return tqdm(
            total=self._steps,
            initial=step,
            bar_format="{percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}",
            mininterval=interval,
            miniters=1,
            smoothing=0.05,
            disable=jax.process_index() > 0,
        )
