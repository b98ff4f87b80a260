"""What stands in for a data set and for pretrained weights, where only the time counts."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.speed.cases import CLASSES
from benchmarks.speed.pictures import write_photos
from ssd_jax.models import VGG16, Network
from ssd_jax.training import Config
from ssd_jax.weights.pretrained import torch_name


def write_dataset(folder: Path, count: int) -> None:
    """`count` JPEGs like VOC's to train on and four to score, with COCO's annotations."""
    for seed, (split, size) in enumerate({"train": count, "test": 4}.items()):
        (folder / split).mkdir(parents=True)
        images, annotations = [], []
        for index, photo in enumerate(write_photos(folder / split, size, seed)):
            sides = {"width": photo.width, "height": photo.height}
            images.append({"id": index, "file_name": photo.path.name, **sides})
            for box, label in zip(photo.boxes, photo.labels.tolist(), strict=True):
                ids = {"id": len(annotations) + 1, "image_id": index, "category_id": label}
                annotations.append({**ids, "bbox": [*box[:2], *(box[2:] - box[:2])]})
        classes = [{"id": label, "name": f"class {label}"} for label in range(1, CLASSES + 1)]
        content = {"images": images, "annotations": annotations, "categories": classes}
        (folder / split / "_annotations.coco.json").write_text(json.dumps(content))


def write_backbone(file: Path, config: Config) -> None:
    """Random weights in timm's layout. A run with frozen stages refuses to start without a file."""
    rng, weights = np.random.default_rng(0), {}
    network = Network(config.blueprint(["object"]))
    for name, shape in network.shapes.items():
        if name.startswith("backbone."):
            if name.endswith(".kernel"):
                weights[name] = rng.normal(0, math.prod(shape[:-1]) ** -0.5, shape)
            else:
                weights[name] = np.full(shape, name.endswith((".scale", ".var")))
    save_file(to_tensors(network, weights), file)


def to_tensors(network: Network, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns a backbone's weights with the names and axes that `load_backbone` reads.

    Kernels are rounded to float16. The rest is small and stays float32, because a batch norm's
    variance can lie outside the range of float16.
    """
    tensors = {
        torch_name(name): (
            np.ascontiguousarray(np.moveaxis(weight, (-1, -2), (0, 1)), np.float16)
            if name.endswith(".kernel")
            else np.ascontiguousarray(weight, np.float32)
        )
        for name, weight in weights.items()
    }
    if not isinstance(network.backbone, VGG16):
        return tensors
    # Only the layout of vgg16_reducedfc.pth holds fc6 and fc7 at the size that the model uses.
    names = [f"{position}.{kind}" for position in range(34) for kind in ("weight", "bias")]
    stored_as = VGG16.adapt({name: name for name in names})
    return {stored_as[name]: tensor for name, tensor in tensors.items()}
