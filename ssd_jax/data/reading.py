"""From what the user passed as data to a checked data set."""

from pathlib import Path

from ssd_jax.data import voc
from ssd_jax.data.arrays import read_dataset
from ssd_jax.data.example import Dataset
from ssd_jax.data.files import walk
from ssd_jax.data.folder import Folder
from ssd_jax.data.images import scan_images
from ssd_jax.data.options import ReadOptions
from ssd_jax.data.records import Reading
from ssd_jax.data.rules import Scan, apply_rules
from ssd_jax.errors import UserError


def open_dataset(
    source: str | Path | Dataset,
    options: ReadOptions = ReadOptions(),
    *,
    images: bool = True,
    scan: Scan = scan_images,
) -> Dataset:
    return apply_rules(_read(source, options), options, images=images, scan=scan)


def _read(source: str | Path | Dataset, options: ReadOptions) -> Reading:
    if isinstance(source, Dataset):
        return read_dataset(source)
    if str(source).startswith("tfds:"):
        from ssd_jax.data.tfds import read_tfds

        return read_dataset(read_tfds(str(source).removeprefix("tfds:")))
    if str(source) == "shapes" and not Path(source).is_dir():
        from ssd_jax.data.shapes import shapes_dataset

        return read_dataset(shapes_dataset())
    root = Path(source).expanduser().resolve()
    if not root.is_dir():
        raise UserError(f"There is no folder {source}.")
    return voc.read(Folder(root, walk(root)))
