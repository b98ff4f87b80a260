"""How fast the host feeds a device: the loader alone, and the loop around a step that only sleeps.

python -m benchmarks.feeding [--data=DIR]
"""

import dataclasses
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax.experimental import io_callback
from PIL import Image

from benchmarks.speed.pictures import texture, write_photos
from ssd_jax.data import Example, from_arrays, open_dataset
from ssd_jax.data.batches import Batch
from ssd_jax.data.prefetch import usable_cores
from ssd_jax.devices import Devices
from ssd_jax.models import Blueprint
from ssd_jax.runs.folders import run_folder
from ssd_jax.training import Config, load_config
from ssd_jax.training.feed import make_batches
from ssd_jax.training.loop import run_steps
from ssd_jax.training.state import State
from ssd_jax.training.step import TrainStep
from ssd_jax.training.trainer import Trainer, compile_step
from ssd_jax.training.writer import Writer

STEPS, WARM_UP = 120, 10


def epoch_seconds(config: Config, examples: list[Example], epochs: int) -> list[float]:
    """The time that each of the first epochs takes to load."""
    batches, steps = make_batches(config, examples), len(examples) // config.batch_size
    seconds = []
    for epoch in range(epochs):
        start = time.perf_counter()
        for _ in batches.load(range(epoch * steps, (epoch + 1) * steps), range(config.batch_size)):
            pass
        seconds.append(time.perf_counter() - start)
    return seconds


def loop_over_sleep(config: Config, examples: list[Example], sleep: float, folder: Path) -> float:
    """The loop's time for a step, over the time that the step really slept."""
    spans = []

    def nap() -> np.float32:
        start = time.perf_counter()
        time.sleep(sleep)
        spans.append((start, time.perf_counter()))
        return np.float32(0)

    class Sleeping(TrainStep):
        def __call__(self, state: State, batch: Batch) -> tuple[State, dict[str, jax.Array]]:
            loss = (
                io_callback(nap, jax.ShapeDtypeStruct((), jnp.float32)) + batch.images[0, 0, 0, 0]
            )
            return state._replace(step=state.step + 1), {"loss": loss, "gradient_norm": loss}

    class Sleeper(Trainer):
        def __init__(self, config: Config) -> None:
            self.config, self.blueprint, self.devices = config, Blueprint(("a",)), Devices()
            self.train_step = Sleeping(config, None, STEPS, self.devices)
            self.state = State(jnp.int32(0), {"w": jnp.zeros(1)}, (jnp.zeros(1),))
            self.batches = make_batches(config, examples)
            self.compiled = compile_step(self.train_step)

    config = dataclasses.replace(config, steps=STEPS)
    writer = Writer(run_folder(folder), 0, config)
    run_steps(Sleeper(config), range(STEPS), [], writer, None)
    writer.close()
    starts, ends = np.transpose(spans[WARM_UP:])
    return (ends[-1] - starts[0]) / (ends - starts).sum()


def main(data: Path | None = None) -> None:
    """Prints each figure beside its target.

    Args:
        data: Labelled photographs of VOC's size, in place of generated ones.
    """
    config = load_config("voc")
    uncached = dataclasses.replace(config, cache_gib=0)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if data:
            small = list(open_dataset(data).examples)
        else:
            photos = write_photos(folder)
            small = list(
                from_arrays([(p.path, p.boxes, list(map(str, p.labels))) for p in photos]).examples
            )
        small = (small * 1024)[:1024]
        rate = len(small) / np.median(epoch_seconds(uncached, small, 5))
        print(f"Loader, uncached: {rate / usable_cores():,.0f} images a second a core (target 400)")
        rate_again = len(small) / epoch_seconds(config, small, 2)[1]
        print(f"Loader, from memory: {rate_again:,.0f} images a second")

        tile = np.asarray(texture(np.random.default_rng(0), (1000, 750)))
        Image.fromarray(np.tile(tile, (4, 4, 1))).save(folder / "large.jpg", quality=92)
        large = list(from_arrays([(folder / "large.jpg", [[9, 9, 99, 99]], ["a"])]).examples) * 64
        first, second = epoch_seconds(config, large, 2)
        print(f"12 megapixels: the second epoch is {first / second:.0f} times as fast (target 10)")

        (folder / "run").mkdir()
        ratio = loop_over_sleep(uncached, small, config.batch_size / rate, folder / "run")
        print(f"The loop takes {ratio:.2f} times a sleep as long as the loader needs (target 1.1)")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
