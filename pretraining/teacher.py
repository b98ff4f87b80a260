"""Stores DINOv2's features of VOC 2007's `trainval` images, which `distil.py` learns from.

    python pretraining/teacher.py --data=VOC2007 --out=features.npz

It needs the `parity` extra, and writes 0.8 GB.
"""

import math
from pathlib import Path

import numpy as np
import timm
import torch
import tyro
from tqdm import tqdm

from ssd_jax.data import Example, load_pixels, open_dataset, select_split
from ssd_jax.models.preprocess import resize

TEACHER = "vit_small_patch14_reg4_dinov2.lvd142m"
PATCH = 14
PATCHES = 600  # of an image, which keeps its shape
COMPONENTS = 128
SAMPLE = 250  # the images that the principal components are fitted to


@torch.inference_mode()
def features_of(teacher: torch.nn.Module, example: Example) -> np.ndarray:
    """Returns the teacher's `[rows, columns, channels]` features of a whole image."""
    scale = math.sqrt(PATCHES / (example.height * example.width))
    rows, columns = round(scale * example.height), round(scale * example.width)
    pixels = resize(load_pixels(example), (PATCH * rows, PATCH * columns)) / 255
    pixels = (pixels - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
    tokens = teacher.forward_features(torch.tensor(pixels).bfloat16().permute(2, 0, 1)[None])
    return tokens[0, -rows * columns :].reshape(rows, columns, -1).half().numpy()


def main(data: Path, out: Path) -> None:
    teacher = timm.create_model(TEACHER, pretrained=True, dynamic_img_size=True).bfloat16().eval()
    examples = select_split(open_dataset(data), "trainval")
    maps = {example.name: features_of(teacher, example) for example in tqdm(examples)}

    sample = [x.reshape(-1, x.shape[-1]) for x in list(maps.values())[:SAMPLE]]
    cells = np.concatenate(sample, dtype=np.float32)
    variances, axes = (x[..., -COMPONENTS:] for x in np.linalg.eigh(np.cov(cells.T)))
    # Half-whitening keeps the first few components from outweighing the rest. The variances that
    # it leaves have a mean of 1.
    projection = (axes * variances**-0.25 / np.sqrt(variances).mean() ** 0.5).astype(np.float32)
    mean = cells.mean(axis=0)
    np.savez(out, **{name: np.float16((x - mean) @ projection) for name, x in maps.items()})


if __name__ == "__main__":
    tyro.cli(main)
