"""What a run tells its user: its first lines, the progress bar and the logged means."""

import logging
import math
import sys
from collections.abc import Callable, Mapping

import jax
from tqdm import tqdm

from ssd_jax.data import printable
from ssd_jax.runs.journal import Entry
from ssd_jax.runs.parts import describe
from ssd_jax.training.config import Config, Published
from ssd_jax.training.inputs import Inputs
from ssd_jax.training.plan import Plan
from ssd_jax.training.step import TrainStep

MOST_WAITING = 0.2  # the share of time that a device may wait for data without a word

log = logging.getLogger(__name__)


def introduce(inputs: Inputs, train_step: TrainStep, planned: Plan) -> None:
    """Prints the devices, splits, classes, model and augmentation, and the plan's choices."""
    config, network, splits = train_step.config, train_step.network, inputs.splits
    priors = network.blueprint.priors
    trained = sum(math.prod(network.shapes[name]) for name in network.trainable)
    augment = describe(config.augment)
    lines = {
        "Devices": f"{train_step.devices}, computing in {config.precision}",
        "Train on": f"{splits.train_name}, {len(splits.train):,} images",
        "Score on": f"{splits.test_name}, {len(splits.test):,} images",
        "Classes": ", ".join(inputs.classes),
        "Model": f"{type(network.backbone).__name__} at {'×'.join(map(str, priors.image_size))},"
        f" {sum(level.count for level in priors.levels):,} priors, {trained:,} trained parameters",
        "Augmentation": ", ".join(f"{name}={value}" for name, value in augment["keywords"].items())
        or augment["call"],
    }
    for name, text in lines.items():
        log.info("%s: %s", name, printable(text))
    for name, (value, reason) in planned.choices.items():
        log.info("Chose %s=%s: %s", name, value, printable(reason))
    log.info("Length: %s steps of %d images", f"{config.steps:,}", config.batch_size)
    warn_of_other_data(config.published, len(splits.train))


def warn_of_other_data(published: Published | None, images: int) -> None:
    """Says that a published score does not apply to a run that trains on this many images."""
    # A few images may be left out as copies of scored ones.
    if published and not math.isclose(images, published.images, rel_tol=0.01):
        log.warning(
            f"The published {published.score} does not apply to this run: it needs the"
            f" {published.images:,} images of {published.data}, and this run trains on {images:,}."
        )


class Progress:
    """Takes each step's scalars, shows the bar, and passes their means on to `write`."""

    def __init__(self, config: Config, write: Callable[[int, Entry], None]) -> None:
        self._config, self._write = config, write
        self.means: Entry = {}  # as last logged
        self._bar: tqdm | None = None
        self._window: list[Mapping[str, float]] = []
        self._first, self._since, self._waited = 0, (0, 0.0), 0.0
        self._starved, self._warned = 0, False  # steps in a row with much waiting; whether said

    def update(self, step: int, scalars: Mapping[str, float], waited: float, now: float) -> None:
        """Records a step, counted from 1, that the device completed at the time `now`.

        Before that step, the device `waited` these seconds for its batch. The first step has no
        rate, since there is no earlier completion to time it from.
        """
        self._window.append(scalars)
        speed = {}
        if self._bar is None:  # only now, so that compiling counts in neither speed nor time left
            self._bar = self._open_bar(step)
            self._first, self._since = step, (step, now)
        else:
            images = (step - self._since[0]) * self._config.batch_size
            seconds, self._waited = now - self._since[1], self._waited + waited
            speed = {
                "images_per_second": images / seconds,
                "waiting": min(self._waited / seconds, 1),
            }
            text = f"{speed['images_per_second']:,.1f} images/s, loss {scalars['loss']:.3f}"
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update()
            if step == self._first + 2:  # the time left shows early, even in a log file
                self._bar.refresh()
        periods = self._config.log_every, self._config.steps_between_reports  # which get the means
        if any(step % period == 0 for period in periods) or step == self._config.steps:
            window = self._window
            self.means = {name: sum(one[name] for one in window) / len(window) for name in scalars}
            self._write(step, self.means | speed)
            self._check_waiting(speed.get("waiting", 0))
            self._window, self._since, self._waited = [], (step, now), 0.0

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _check_waiting(self, share: float) -> None:
        self._starved = self._starved + len(self._window) if share > MOST_WAITING else 0
        if self._starved >= 50 and not self._warned:
            self._warned = True
            log.warning(
                f"The device waits for images {share:.0%} of the time. Later epochs are faster if"
                " they fit in --config.cache_gib; more CPU cores or a faster disk help too."
            )

    def _open_bar(self, step: int) -> tqdm:
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        interval = 0.2 if is_watched else 30  # a log file needs few lines
        return tqdm(
            total=self._config.steps,
            initial=step,
            bar_format="{percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}",
            mininterval=interval,
            miniters=1,
            smoothing=0.05,
            disable=jax.process_index() > 0,
        )
