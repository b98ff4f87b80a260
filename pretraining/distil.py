"""Trains `builtin:voc`: `finetune`'s model on VOC 2007, with a second task for its backbone.

    python pretraining/distil.py --data=VOC2007 --features=features.npz --workdir=runs/distil

Beside its detection loss, the backbone must predict the features that `teacher.py` has stored for
the place of each cell. The same command resumes a run. docs/model-card.md has the results.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from etils import epath
from tqdm import tqdm

import ssd_jax
from ssd_jax.augment import distort_colors
from ssd_jax.core.losses.multibox import mean_loss
from ssd_jax.data import Dataset, Example, Mosaic, load_pixels, open_dataset, select_split
from ssd_jax.data.images import MAX_PIXELS
from ssd_jax.data.mosaic import FILL, Scene, compose
from ssd_jax.data.prefetch import prefetch
from ssd_jax.devices import compiler_options, keep_scratch_memory
from ssd_jax.export.safetensors import as_stored
from ssd_jax.inference import Detector
from ssd_jax.models import MobileNetV3, Network
from ssd_jax.models.network import Weights
from ssd_jax.models.preprocess import PictureSizes
from ssd_jax.runs.model_files import serialize
from ssd_jax.runs.record import make_record, write_whole
from ssd_jax.runs.trained_on import TrainedOn
from ssd_jax.training import Config, load_config, optimizers, pretrained_model
from ssd_jax.training.review import fit_threshold
from ssd_jax.training.step import image_sums
from ssd_jax.training.workdir import IMAGENET_WEIGHTS

STRIDE = 16  # of the cells that imitate the teacher
ROWS = 48  # the most objects of a training image
SAVE_EVERY = 500  # steps


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings in which this run differs from `finetune`."""

    steps: int = 30_000
    batch_size: int = 8
    image_size: int = 384
    imitation: float = 16.0
    """The weight of the squared error to the teacher's features."""
    dropout: float = 0.1
    """The share of the backbone's channels that the neck does not see."""
    learning_rate: float = 0.008
    pointwise_rate: float = 0.06
    """The share of that rate for the backbone's 1×1 layers, which learn by Muon."""
    backbone_rate: float = 0.02
    """The share for its other layers, which learn by Adam."""
    weight_decay: float = 0.04
    mosaic: Mosaic = Mosaic(share=0.6, until=0.9, zoom=2.0, stretch=1.6, start=0.6)  # noqa: RUF009


class Lesson(NamedTuple):
    """A training image with its objects and the teacher's features, or a batch of them."""

    pixels: Any
    objects: ssd_jax.Objects
    features: Any  # [rows, columns, channels]
    shown: Any  # [rows, columns]: false for a cell of the plain border


def lessons(
    recipe: Recipe, examples: Sequence[Example], features: Mapping[str, np.ndarray], first: int
) -> Iterator[Lesson]:
    """Yields the batch of each step from `first` on. A batch depends only on its step."""
    pixels_of = functools.cache(lambda index: load_pixels(examples[index]))
    order = functools.cache(lambda epoch: np.random.default_rng(epoch).permutation(len(examples)))
    canvas = recipe.image_size, recipe.image_size
    # Composing these charts by the same draws tells each pixel's column, row and scene.
    rows, columns = np.indices((256, 256), np.uint8)
    charts = [np.dstack([columns, rows, np.full_like(rows, scene)]) for scene in range(4)]

    def lesson(position: int) -> Lesson:
        rng, (epoch, place) = np.random.default_rng([position, 0]), divmod(position, len(examples))
        indices = [order(epoch)[place], *rng.integers(len(examples), size=3)]
        progress = position / (recipe.steps * recipe.batch_size)

        def composed(pictures: Iterator[np.ndarray]) -> Any:
            objects = (examples[index].trained_objects() for index in indices)
            scenes = (Scene(p, *o, canvas) for p, o in zip(pictures, objects, strict=True))
            draws = np.random.default_rng([position, 1])
            return compose(draws, scenes, canvas, recipe.mosaic, ROWS, progress)

        pixels, boxes, labels, _ = composed(map(pixels_of, indices))
        chart = composed(iter(charts)).pixels[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
        maps = [features[examples[index].name] for index in indices]
        wanted = np.zeros((*chart.shape[:2], maps[0].shape[2]), np.float32)
        for scene, teachers in enumerate(maps):
            cells = chart[..., 2] == scene
            wanted[cells] = sampled(teachers, (chart[cells][:, 1::-1] + 0.5) / 256)
        shown = chart[..., 2] != FILL[2]
        if rng.random() < 0.5:
            pixels, wanted, shown = pixels[:, ::-1], wanted[:, ::-1], shown[:, ::-1]
            boxes = boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
        spare = ROWS - len(labels)
        boxes, labels = np.pad(boxes, ((0, spare), (0, 0))), np.pad(labels, (0, spare))
        objects = ssd_jax.Objects(np.float32(boxes), np.int32(labels), labels > 0)
        return Lesson(pixels, objects, wanted, shown)

    def batch(step: int) -> Lesson:
        positions = range(step * recipe.batch_size, (step + 1) * recipe.batch_size)
        stacked = jax.tree.map(lambda *values: np.stack(values), *map(lesson, positions))
        return jax.block_until_ready(jax.device_put(stacked))

    return prefetch(batch, range(first, recipe.steps), ahead=2, threads=1)


def sampled(grid: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Returns a feature map, interpolated at `[n, 2]` (y, x) places in fractions of the image."""
    last = np.array(grid.shape[:2]) - 1
    exact = (places * grid.shape[:2] - 0.5).clip(0, last)
    low = np.minimum(exact.astype(int), last - 1)
    (top, left), (down, right) = low.T, np.float32(exact - low).T[..., None]
    upper, lower = (
        (1 - right) * grid[row, left] + right * grid[row, left + 1] for row in (top, top + 1)
    )
    return (1 - down) * upper + down * lower


def imitation_weights(channels: int) -> Weights:
    """Returns the linear layers from the backbone's last two maps to the teacher's features."""
    # Each cell of stride 32 predicts four of stride 16.
    shapes = {"fine.kernel": (672, channels), "coarse.kernel": (960, 4 * channels)}
    return {f"imitation.{name}": jnp.zeros(shape) for name, shape in shapes.items()} | {
        "imitation.bias": jnp.zeros(channels)
    }


def imitated(weights: Weights, maps: Sequence[jax.Array]) -> jax.Array:
    """Returns the teacher's features as the backbone predicts them, at stride 16."""
    fine, coarse = (
        x.reshape(-1, x.shape[3]) @ weights[f"imitation.{name}.kernel"]
        for x, name in zip(maps[1:], ("fine", "coarse"), strict=True)
    )
    batch, rows, columns, _ = maps[2].shape
    coarse = coarse.reshape(batch, rows, columns, 2, 2, -1).swapaxes(2, 3).reshape(fine.shape)
    return (fine + coarse + weights["imitation.bias"]).reshape(batch, 2 * rows, 2 * columns, -1)


def make_config(recipe: Recipe) -> Config:
    """Returns the config that gives the model, its first weights and its detection loss."""
    config = dataclasses.replace(load_config("finetune"), backbone=MobileNetV3)  # no `skip_borders`
    return dataclasses.replace(config, weights=IMAGENET_WEIGHTS, image_size=recipe.image_size)


def make_optimizer(recipe: Recipe) -> optax.GradientTransformation:
    """Returns Muon for the kernels of the neck and the backbone's 1×1 layers, and else Adam."""

    def is_matrix(name: str, value: jax.Array) -> bool:
        if getattr(value, "ndim", 0) != 4:  # optax also asks about the weights that it has masked
            return False
        is_pointwise = name.startswith("backbone.") and ".se." not in name and len(value) == 1
        return is_pointwise or name.startswith("neck.")

    def share(name: str, value: jax.Array) -> float:
        if name.startswith("backbone."):
            return recipe.pointwise_rate if is_matrix(name, value) else recipe.backbone_rate
        return 1 if is_matrix(name, value) else min(1, 64 / math.prod(value.shape[:-1]))

    def matrices(weights: Weights) -> Any:
        axes = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
        return {name: axes if is_matrix(name, value) else None for name, value in weights.items()}

    return optax.chain(
        optax.contrib.muon(
            optimizers.linear_decay(recipe.learning_rate, recipe.steps, warmup=0.01),
            beta=0.9,
            adam_b2=0.99,
            weight_decay=recipe.weight_decay,
            muon_weight_dimension_numbers=matrices,
            consistent_rms=0.2,
        ),
        optax.stateless(lambda updates, _: {n: u * share(n, u) for n, u in updates.items()}),
    )


def make_step(
    recipe: Recipe, config: Config, network: Network, frozen: Weights
) -> Callable[..., Any]:
    """Returns the compiled step, from `(weights, optimizer state)` and a batch to the next pair."""
    optimizer = make_optimizer(recipe)
    recolor = functools.partial(distort_colors, contrast=0.4, saturation=0.5, hue=12.0)

    def loss(weights: Weights, batch: Lesson, key: jax.Array) -> tuple[jax.Array, Any]:
        color_key, *dropout_keys = jax.random.split(key, 4)
        images = jax.vmap(recolor)(jax.random.split(color_key, recipe.batch_size), batch.pixels)
        model = network.training_model(frozen | weights, key)
        maps = model.features(jax.lax.optimization_barrier(images))
        errors = jnp.square(imitated(weights, maps) - batch.features).mean(axis=3)
        imitation = (errors * batch.shown).sum() / batch.shown.sum()

        kept = 1 - recipe.dropout
        thinned = [
            x * (jax.random.bernoulli(dropout_key, kept, (len(x), 1, 1, x.shape[3])) / kept)
            for x, dropout_key in zip(maps, dropout_keys, strict=True)
        ]
        objective = functools.partial(image_sums, config, network.blueprint)
        sums = jax.vmap(objective)(model.outputs_from(thinned), batch.objects, images)
        detection = mean_loss(jax.tree.map(jnp.sum, sums), box_weight=config.box_weight)
        return detection + recipe.imitation * imitation, (detection, imitation)

    @functools.partial(jax.jit, donate_argnums=0, compiler_options=compiler_options())
    def step(state: Any, batch: Lesson, number: int) -> Any:
        weights, moments = state
        gradients, losses = jax.grad(loss, has_aux=True)(weights, batch, jax.random.key(number))
        updates, moments = optimizer.update(gradients, moments, weights)
        return (optax.apply_updates(weights, updates), moments), losses

    return step


def trained(
    recipe: Recipe,
    config: Config,
    dataset: Dataset,
    examples: Sequence[Example],
    features: Mapping[str, np.ndarray],
    workdir: Path,
) -> Detector:
    """Returns the detector after the last step. It resumes from the newest state in `workdir`."""
    network, start = pretrained_model(config, dataset.classes)
    frozen = {name: value for name, value in start.items() if name not in network.trainable}
    weights = {name: start[name] for name in network.trainable}
    weights |= imitation_weights(features[examples[0].name].shape[2])
    state, first = (weights, make_optimizer(recipe).init(weights)), 0
    if saved := sorted(workdir.glob("*.state")):
        first, (leaves, tree) = int(saved[-1].stem), jax.tree.flatten(state)
        state = tree.unflatten(flax.serialization.from_bytes(leaves, saved[-1].read_bytes()))

    step, losses = make_step(recipe, config, network, frozen), []
    batches = tqdm(lessons(recipe, examples, features, first), initial=first, total=recipe.steps)
    for number, batch in enumerate(batches, first + 1):
        state, both = step(state, batch, number)
        # Arrays that outlive a step would split its freed scratch memory, so that the heap grows.
        losses.append([float(loss) for loss in both])
        if number % SAVE_EVERY == 0 or number == recipe.steps:
            content = flax.serialization.to_bytes(jax.tree.leaves(state))
            write_whole(epath.Path(workdir, f"{number:07}.state"), content)
            detection, imitation = np.mean(losses, axis=0)
            batches.write(f"Step {number}: detection {detection:.3f}, imitation {imitation:.3f}")
            losses.clear()
    weights = frozen | state[0]
    return Detector(network.blueprint, {name: weights[name] for name in network.shapes})


def model_file(detector: Detector, examples: Sequence[Example]) -> bytes:
    """Returns the detector in float16, with its threshold and sketches of its training images."""
    sizes = PictureSizes.of([(example.height, example.width) for example in examples])
    # A photograph of any size shows one scene, as VOC's do, so its size calls for no warning.
    sizes = dataclasses.replace(sizes, most=MAX_PIXELS)
    blueprint = dataclasses.replace(
        detector.blueprint,
        preprocess=dataclasses.replace(detector.blueprint.preprocess, pictures=sizes),
        threshold=fit_threshold(detector, examples),
    )
    weights = {name: as_stored(name, value, half=True) for name, value in detector.weights.items()}
    trained_on = TrainedOn().plus(examples)
    return serialize(make_record(blueprint), weights, trained_on.digests, trained_on.sketches())


def main(
    data: Path,
    features: Path,
    workdir: Path,
    split: str = "trainval",
    recipe: Recipe = Recipe(),
) -> None:
    keep_scratch_memory()
    workdir.mkdir(parents=True, exist_ok=True)
    dataset = open_dataset(data)
    examples = select_split(dataset, split)
    with np.load(features) as stored:
        teachers = {example.name: stored[example.name] for example in examples}
    detector = trained(recipe, make_config(recipe), dataset, examples, teachers, workdir)
    (workdir / "model.safetensors").write_bytes(model_file(detector, examples))


if __name__ == "__main__":
    tyro.cli(main)
