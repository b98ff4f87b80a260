"""Accuracy on small, crowded and partly hidden objects, against torchvision trained as long.

python benchmarks/crowded.py [--data=DIR] [--peers resnet18 ssdlite] [--steps=N]
"""

import dataclasses
import math
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import tyro
from PIL import Image, ImageDraw

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # for when it runs as a script

from benchmarks.speed import table
from benchmarks.speed.cases import Photo
from benchmarks.speed.pictures import texture
from benchmarks.speed.processes import run_apart, training_workers

# JAX and PyTorch are imported inside functions, because each side runs in a process of its own.

CLASSES = ("ringed", "striped", "checked", "spotted")
SPLITS = {"train": 250, "test": 80}
LEAST_VISIBLE = 0.4  # the share of an object that others must leave in view
PEER_RATE, PEER_BATCH = 1e-3, 8
# Seven sizes for six maps. torchvision's own start at 0.07 and 0.2, above most of these objects.
SMALL_SCALES = (0.04, 0.09, 0.18, 0.33, 0.5, 0.7, 0.9)
MODULE = "benchmarks.crowded"

ANNOTATION = """<annotation><filename>{}.jpg</filename>
<size><width>{}</width><height>{}</height></size>
{}</annotation>
"""
OBJECT = """<object><name>{}</name>
<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>
"""


@dataclasses.dataclass(frozen=True)
class Options:
    """Trains a config, then each peer for the same wall time, and scores all on one split."""

    data: Path | None = None
    """A data set. By default, a generated one."""
    config: str = "finetune"
    """Our config's name or file."""
    peers: tuple[Literal["resnet18", "ssdlite"], ...] = ("resnet18", "ssdlite")
    """torchvision's SSD on ResNet-18, and its SSDLite320 on MobileNetV3."""
    scales: tuple[float, float, float, float, float, float, float] = SMALL_SCALES
    """The sizes of the peers' priors, as fractions of the picture."""
    seed: int = 0
    """For training. The generated data is always the same."""
    steps: int | None = None
    """Train every model for this many steps instead, to see that all runs."""
    write: Path | None = None
    """Only write the generated data set, to this new folder."""


class Task(NamedTuple):
    """What a peer is given."""

    train: Sequence[Photo]
    test: Sequence[Path]
    classes: int
    caps: tuple[int, int]  # candidates of a class and detections, raised for crowds as ours are
    seconds: float
    gpu: bool
    precision: str


def compare(options: Options, folder: Path) -> None:
    from benchmarks.speed.inputs import as_photo
    from ssd_jax import Prediction, UserError
    from ssd_jax.metrics import Scores, score
    from ssd_jax.metrics.coco import most_objects
    from ssd_jax.models import DetectionSettings
    from ssd_jax.runs.record import read_record
    from ssd_jax.training import load_config
    from ssd_jax.training.inputs import read_inputs

    def show(name: str, seconds: float, steps: int, scores: Scores, ratio: str = "") -> None:
        figures = f"{scores.map_area:.3f}", f"{scores.coco_ap:.3f}"
        print(table.line(name, f"{seconds:.0f} s", str(steps), *figures, ratio), flush=True)

    data = options.data or write_dataset(folder / "data")
    try:
        config = load_config(options.config)
        inputs = read_inputs(config, data)
    except UserError as error:
        sys.exit(str(error))
    classes, train, test = inputs.classes, inputs.splits.train, inputs.splits.test

    ours, seconds, gpu, precision = run_apart(MODULE, "train_ours", options, data, folder / "run")
    print(table.header("Model", "Time", "Steps", "Area mAP", "COCO AP", "Our gap to 1 / its gap"))
    show(f"ssd-jax {options.config}", seconds, read_record(folder / "run")["steps"], ours)

    settings = DetectionSettings(**DetectionSettings().caps_for(most_objects(test)))
    caps = settings.max_per_class, settings.max_detections
    photos, paths = list(map(as_photo, train)), [example.image for example in test]
    task = Task(photos, paths, len(classes), caps, seconds, gpu, precision)
    for name in options.peers:
        found, seconds, steps = run_apart(MODULE, "train_peer", options, name, task)
        predictions = [Prediction(**each, classes=classes) for each in found]
        peer = score(test, classes, predictions)
        ratio = f"{(1 - ours.map_area) / (1 - peer.map_area):.2f}" if peer.map_area < 1 else ""
        show(f"torchvision {name}", seconds, steps, peer, ratio)


def train_ours(options: Options, data: Path, workdir: Path) -> tuple[Any, float, bool, str]:
    """The scores, the time, whether it had a GPU, and the precision.

    The time includes checking the data, compiling and scoring. A peer gets it all for training.
    """
    import jax

    from ssd_jax.cli.runtime import start_jax
    from ssd_jax.runs.model_files import BUILTIN
    from ssd_jax.training import load_config, train
    from ssd_jax.training.plan import without_data
    from ssd_jax.training.workdir import IMAGENET_WEIGHTS

    start_jax()
    config = load_config(options.config)
    config = dataclasses.replace(config, seed=options.seed, steps=options.steps or config.steps)
    if config.weights == BUILTIN:  # the peers start from a backbone alone
        config = dataclasses.replace(config, weights=IMAGENET_WEIGHTS)
    began = time.perf_counter()
    scores = train(config, data, workdir=workdir).scores
    return (
        scores,
        time.perf_counter() - began,
        jax.default_backend() == "gpu",
        without_data(config).precision,
    )


def train_peer(options: Options, name: str, task: Task) -> tuple[list[Any], float, int]:
    """The detections in each test image, and the time and steps of training."""
    import torch

    from benchmarks.speed import peer_models, peer_training

    device = peer_training.start_torch(task.gpu, task.precision, options.seed)
    if name == "resnet18":
        model = peer_models.resnet18_ssd(task.classes, options.scales, pretrained=True)
    else:
        model = peer_models.mobilenet_ssdlite(task.classes, options.scales)
    model = peer_training.place(model, device)
    model.topk_candidates, model.detections_per_img = task.caps
    optimizer = torch.optim.AdamW(model.parameters(), PEER_RATE, fused=True)
    step = peer_training.Trainer(model, optimizer, task.precision)
    side = model.transform.fixed_size[0]
    photos = peer_training.Photos(task.train, peer_training.SSDLITE_PRESET, side)

    began, done = time.perf_counter(), 0.0
    batches = peer_training.load_batches(photos, PEER_BATCH, training_workers(task.gpu), device)
    for steps, batch in enumerate(batches, 1):
        optimizer.param_groups[0]["lr"] = PEER_RATE * (1 + math.cos(math.pi * done)) / 2
        step(batch)
        seconds = time.perf_counter() - began
        done = steps / options.steps if options.steps else seconds / task.seconds
        if done >= 1:
            break
    batches.close()

    with torch.inference_mode():
        found = [peer_training.predict(model.eval(), path) for path in task.test]
    return [{key: value.numpy() for key, value in each.items()} for each in found], seconds, steps


def write_dataset(folder: Path) -> Path:
    """Writes the generated data set in VOC's layout."""
    rng = np.random.default_rng(0)
    for part in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True)
    for split, count in SPLITS.items():
        names = [f"{split}_{index:03}" for index in range(count)]
        (folder / "ImageSets/Main" / f"{split}.txt").write_text("\n".join(names) + "\n")
        for name in names:
            picture, objects = _draw_scene(rng)
            picture.save(folder / "JPEGImages" / f"{name}.jpg", quality=90)
            listed = "".join(OBJECT.format(label, *box) for label, box in objects)
            annotation = ANNOTATION.format(name, *picture.size, listed)
            (folder / "Annotations" / f"{name}.xml").write_text(annotation)
    return folder


def _draw_scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[str, list[int]]]]:
    """Heaps of objects on clutter, under each other and under twigs. Boxes span hidden parts."""
    size = tuple(rng.integers(416, 513, 2).tolist())
    picture = texture(rng, size)
    pen = ImageDraw.Draw(picture)
    for _ in range(40):  # plain shapes of the objects' sizes and colours
        corner = rng.integers(0, size)
        shape = (pen.ellipse, pen.rectangle)[rng.integers(2)]
        shape([*corner.tolist(), *(corner + rng.integers(6, 45, 2)).tolist()], _color(rng))

    owner = np.full(size[::-1], -1)  # the object that shows at each pixel
    heaps = rng.uniform(0.15, 0.85, (rng.integers(2, 5), 2)) * size
    objects, areas, count = [], [], rng.integers(10, 61)
    while len(objects) < count:
        sides = 12 * (50 / 12) ** rng.random() * rng.uniform(0.8, 1.25, 2)
        width, height = sides.clip(12, 50).astype(int).tolist()
        corner = rng.normal(rng.choice(heaps), 50).astype(int)
        if (corner < 0).any() or (corner + np.array([width, height]) > size).any():
            continue
        (left, top), label = corner.tolist(), CLASSES[rng.integers(len(CLASSES))]
        sprite, mask = _draw_object(rng, label, width, height)
        after = owner.copy()
        after[top : top + height, left : left + width][mask] = len(objects)
        visible = np.bincount(after[after >= 0], minlength=len(objects))[: len(objects)]
        if (visible >= LEAST_VISIBLE * np.array(areas)).all():
            picture.paste(sprite, (left, top), Image.fromarray(mask))
            objects.append((label, [left, top, left + width, top + height]))
            areas.append(mask.sum())
            owner = after

    for _ in range(8):
        ends = rng.normal(rng.choice(heaps), 90, (2, 2))
        pen.line(ends.ravel().tolist(), _color(rng), width=int(rng.integers(2, 5)))
    return Image.blend(picture, texture(rng, size), 0.25), objects  # uneven light, and grain


def _draw_object(
    rng: np.random.Generator, label: str, width: int, height: int
) -> tuple[Image.Image, np.ndarray]:
    """An oval and its mask. Only the pattern tells the class: colour and angle are random."""
    x, y = np.meshgrid(*((np.arange(side) + 0.5) * 2 / side - 1 for side in (width, height)))
    turned = (x + 1j * y) * np.exp(1j * rng.uniform(0, math.pi))
    across, along, radius = turned.real, turned.imag, np.abs(turned)
    pattern = {
        "ringed": np.cos(2.5 * math.pi * radius) > 0,
        "striped": np.sin(2 * math.pi * across) > 0,
        "checked": across * along > 0,
        "spotted": np.cos(2.4 * math.pi * across) + np.cos(2.4 * math.pi * along) > 0.7,
    }[label]
    light, dark = rng.uniform(130, 255, 3), rng.uniform(0, 110, 3)
    shade = 1 - 0.35 * radius[..., None] ** 2
    pixels = np.where(pattern[..., None], dark, light) * shade
    return Image.fromarray(pixels.astype(np.uint8)), radius <= 1


def _color(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.integers(20, 235, 3).tolist())


if __name__ == "__main__":
    # A process of either side must find `Options` and `Task` under the module's real name.
    from benchmarks import crowded

    arguments = tyro.cli(crowded.Options)
    if arguments.write:
        write_dataset(arguments.write)
    else:
        with tempfile.TemporaryDirectory() as temporary:
            crowded.compare(arguments, Path(temporary))
