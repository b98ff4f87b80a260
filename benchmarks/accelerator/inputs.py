"""What stands in for a data set and for pretrained weights, where only the time counts."""

import json
import math
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.speed.cases import CLASSES
from benchmarks.speed.pictures import write_photos
from ssd_jax.models import Network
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
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in Network(config.blueprint(["object"])).shapes.items():
        if name.startswith("backbone."):
            if name.endswith(".kernel"):
                tensor = rng.normal(0, math.prod(shape[:-1]) ** -0.5, shape)
                tensor = np.moveaxis(tensor, (-1, -2), (0, 1))
            else:
                tensor = np.full(shape, name.endswith((".scale", ".var")))
            tensors[torch_name(name)] = np.ascontiguousarray(tensor, np.float32)
    save_file(tensors, file)
