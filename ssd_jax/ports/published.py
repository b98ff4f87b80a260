"""Published detectors, which users refer to by name and which are downloaded on first use."""

import logging
import os
import tempfile
from pathlib import Path

from ssd_jax.core.errors import UserError
from ssd_jax.data.download import PATIENCE
from ssd_jax.drafts import draft_for
from ssd_jax.ports.importing import read_checkpoint
from ssd_jax.runs import model_files
from ssd_jax.runs.record import make_record

log = logging.getLogger(__name__)

# The address of `SSD300_VGG16_Weights.COCO_V1` in torchvision's source. By PyTorch's convention, a
# file's name ends in the first digits of its SHA-256.
ADDRESSES = {
    "torchvision/ssd300_vgg16": "https://download.pytorch.org/models/ssd300_vgg16_coco-b556d3b4.pth"
}


def fetched(run: str | os.PathLike[str]) -> str:
    """Returns the path of a published detector's model file, which is downloaded on first use.

    Any `run` that is not the name of a published detector is returned unchanged.
    """
    address = ADDRESSES.get(name := os.fspath(run))
    if address is None or Path(name).exists():
        return name
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ssd-jax" / "models"
    path = cache / Path(address).with_suffix(".safetensors").name
    if not path.exists():
        log.info("Getting %s into %s, once.", name, cache)
        with draft_for(cache) as draft, tempfile.TemporaryDirectory(dir=draft) as scratch:
            blueprint, weights = read_checkpoint(_download(address, scratch), quiet=True)
            record = make_record(blueprint, imported={"file": Path(address).name})
            (draft / path.name).write_bytes(model_files.serialize(record, weights))
    return str(path)


def _download(address: str, folder: str) -> Path:
    """Downloads a checkpoint into the folder, checks its SHA-256, and returns its path."""
    import pooch

    path = Path(folder, Path(address).name)
    advice = f"Try again, or get it another way and run ssd-jax import {path.name} --out=RUN."
    try:
        downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=PATIENCE)
        downloader(address, str(path), None)
    except OSError as error:
        raise UserError(f"Could not get {address}: {error}\n{advice}") from None
    if not pooch.file_hash(str(path)).startswith(path.stem.rpartition("-")[2]):
        raise UserError(f"What came from {address} has the wrong SHA-256.\n{advice}")
    return path
