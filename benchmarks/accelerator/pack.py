"""Packs VOC 2007 and a backbone's weights into pieces, for a machine without a network.

    python -m benchmarks.accelerator.pack --data=VOC2007 [--config=voc07] [--mib=52] [--out=DIR]

Each piece is a ZIP file with whole images and their annotations. The first also has the weights,
so it can be trained on together with any of the others.
"""

import dataclasses
import io
import itertools
import json
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import tyro
from PIL import Image

from benchmarks.accelerator.inputs import to_tensors
from ssd_jax import UserError
from ssd_jax.data.prefetch import prefetch
from ssd_jax.models import Network
from ssd_jax.training import Config, load_config
from ssd_jax.weights.pretrained import load_backbone

SPLITS = ("trainval", "test")
MANIFEST, WEIGHTS, IMAGES = "pack.json", "weights/model.safetensors", "VOC2007"

Files = dict[str, bytes]  # by their paths in a piece


@dataclasses.dataclass(frozen=True)
class Options:
    """Packs shrunken VOC 2007 images and half-precision weights into pieces of a stated size."""

    data: Path
    """The folder VOC2007, with trainval and test."""
    config: str = "voc07"
    """The config that will be trained. Its backbone's weights are packed."""
    out: Path = Path("runs/pieces")
    """A new or empty folder for the pieces."""
    mib: float = 52
    """The largest size of a piece, in MiB."""
    side: int = 400
    """The longest side of an image, in pixels. VOC's own is 500."""
    quality: int = 75
    """The quality of the JPEGs."""
    images: int | None = None
    """Pack only this many images, to try the commands."""


def pack(options: Options) -> list[Path]:
    """Writes the pieces, and returns their paths."""
    if any(options.out.glob("*")):
        raise UserError(f"{options.out} is not empty. Choose another folder with --out.")
    lists = options.data / "ImageSets" / "Main"
    names = {split: (lists / f"{split}.txt").read_text().split() for split in SPLITS}
    manifest = {name: getattr(options, name) for name in ("config", "side", "quality")}
    manifest |= {split: len(names[split]) for split in SPLITS}
    header = {MANIFEST: json.dumps(manifest).encode()}
    chosen = _in_order_of_need(names)[: options.images]
    groups = itertools.chain(
        [_weight_files(load_config(options.config))],
        prefetch(lambda image: _image_files(*image, options), chosen, 64),
    )
    options.out.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, files in enumerate(_fill_pieces(header, groups, options.mib), 1):
        paths.append(options.out / f"piece-{number:02}.zip")
        with zipfile.ZipFile(paths[-1], "w") as piece:
            for name, content in files.items():
                piece.writestr(name, content)
    return paths


def unpack(pieces: Path, folder: Path) -> None:
    """Unpacks the pieces that have arrived in the folder `pieces`."""
    manifests = set()
    for path in sorted(pieces.glob("piece-*.zip")):
        try:
            with zipfile.ZipFile(path) as piece:
                manifests.add(piece.read(MANIFEST))
                if len(manifests) > 1:
                    raise UserError(f"{path} belongs to another pack than the pieces before it.")
                piece.extractall(folder)
        except zipfile.BadZipFile as error:
            raise UserError(f"{path} is damaged, so send it again: {error}") from None


def read_manifest(folder: Path) -> dict[str, Any]:
    """Returns an unpacked pack's config, side and quality, and the whole size of each split."""
    return json.loads((folder / MANIFEST).read_text())


def _in_order_of_need(names: dict[str, list[str]]) -> list[tuple[str, str]]:
    """Returns each image's split and name, shuffled so that the first pieces are a fair sample.

    A sample of `test` gives nearly the score of the whole, but a sample of `trainval` lowers it.
    So all of `trainval` comes early, mixed with a quarter of `test`.
    """
    rng, places = np.random.default_rng(0), {}
    for split, spread in zip(SPLITS, (1, 4), strict=True):
        for rank, name in enumerate(rng.permutation(names[split]).tolist()):
            places[split, name] = spread * rank / len(names[split])
    return sorted(places, key=places.get)


def _image_files(split: str, name: str, options: Options) -> Files:
    """Returns a shrunken image and its unchanged annotation, whose boxes training will scale."""
    with Image.open(options.data / "JPEGImages" / f"{name}.jpg") as image:
        image.thumbnail((options.side, options.side), Image.Resampling.LANCZOS, reducing_gap=None)
        image.save(jpeg := io.BytesIO(), "JPEG", quality=options.quality, optimize=True)
    annotation = (options.data / "Annotations" / f"{name}.xml").read_bytes()
    stem = f"{IMAGES}/{split}/{name}"
    return {f"{stem}.jpg": jpeg.getvalue(), f"{stem}.xml": annotation}


def _weight_files(config: Config) -> Files:
    """Returns the tensors that the backbone uses, and the normalization that they expect."""
    if config.weights in (None, "builtin:voc"):
        return {}
    network = Network(config.blueprint(["object"]))
    weights, normalization, _ = load_backbone(network, config.weights, config.weights_channels)
    mean, std = np.divide(normalization, 255).tolist()
    return {
        WEIGHTS: safetensors.numpy.save(to_tensors(network, weights)),
        "weights/config.json": json.dumps({"mean": mean, "std": std}).encode(),
    }


def _fill_pieces(header: Files, groups: Iterable[Files], mib: float) -> Iterator[Files]:
    """Yields each piece's files: the header, and as many whole groups as fit."""
    empty = 22 + _zipped_size(header)  # a ZIP file ends with a record of 22 bytes
    piece, size = dict(header), empty
    for group in groups:
        more = _zipped_size(group)
        if empty + more > mib * 2**20:
            needed = np.ceil((empty + more) / 2**20)
            raise UserError(f"{max(group)} does not fit in a piece. It needs --mib={needed:g}.")
        if size + more > mib * 2**20:
            yield piece
            piece, size = dict(header), empty
        piece |= group
        size += more
    yield piece


def _zipped_size(files: Files) -> int:
    # Each file has two headers, of 30 and 46 bytes, and both repeat its name.
    return sum(76 + 2 * len(name.encode()) + len(content) for name, content in files.items())


if __name__ == "__main__":
    try:
        for path in pack(tyro.cli(Options)):
            print(f"{path}: {path.stat().st_size / 2**20:.1f} MiB")
    except (UserError, OSError) as error:
        sys.exit(str(error))
