"""Converts a checkpoint of another SSD implementation to a detector, and stores that as a run."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any, Literal

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import COCO300, VOC300
from ssd_jax.models import Blueprint, Network
from ssd_jax.models.network import Weights
from ssd_jax.ports.classes import read_classes, usual_classes
from ssd_jax.ports.layouts import AMDEGROOT, TORCHVISION, Port
from ssd_jax.runs import checkpoints, record
from ssd_jax.runs.claim import claim
from ssd_jax.runs.folders import run_folder
from ssd_jax.weights.tensor_files import Tensors, bgr_to_rgb, read_tensors, to_weight

log = logging.getLogger(__name__)

_CONVERTED_FROM_CAFFE = "ssd_300_VOC0712"


@dataclasses.dataclass(frozen=True)
class Conventions:
    """Facts about a checkpoint that its tensors do not show.

    For each that is not given, the usual value of the checkpoint's port is assumed and printed.
    """

    classes: Path | None = None
    """A file of class names, one a line. By default VOC's or COCO's, if their number fits."""
    channels: Literal["rgb", "bgr"] | None = None
    """The order of colours that the weights were trained on. The run itself reads RGB."""
    priors: Literal["voc", "coco"] | None = None
    """The sizes of the priors that the weights were trained with."""
    clip: Literal["nothing", "sizes", "all"] | None = None
    """Which of the priors' values were capped at 1."""


_ASSUMED = Conventions()


def import_checkpoint(
    checkpoint: str | os.PathLike[str], run: str | os.PathLike[str], given: Conventions = _ASSUMED
) -> Blueprint:
    """Writes a checkpoint of torchvision's or amdegroot's SSD300 as a run, in a new folder."""
    folder = run_folder(run)
    if (folder / record.RECORD).exists():
        raise UserError(f"{folder} already holds a run. Choose a new or empty folder.")
    blueprint, weights = read_checkpoint(checkpoint, given)
    with claim(folder):
        checkpoints.save(folder, checkpoints.Checkpoint(0, weights, {}))
        imported = {"file": Path(checkpoint).name, "given": given}
        record.write_record(folder, record.make_record(blueprint, imported=imported))
    return blueprint


def read_checkpoint(
    checkpoint: str | os.PathLike[str], given: Conventions = _ASSUMED, *, quiet: bool = False
) -> tuple[Blueprint, Weights]:
    """Returns the blueprint and the weights of a detector that reproduces a port's checkpoint."""
    path = Path(checkpoint).expanduser()
    tensors = read_tensors(path)
    port = _recognize(tensors, path)
    count = _count_classes(port, tensors, path)
    usual = _usual_conventions(port, count, path)
    chosen = {name: getattr(given, name) or value for name, value in usual.items()}
    if given.classes:
        kind, classes = f"those of {given.classes}", read_classes(given.classes.expanduser(), count)
    else:
        kind, classes = usual_classes(count)
    sizes = VOC300 if chosen["priors"] == "voc" else COCO300
    priors = dataclasses.replace(sizes, clip=chosen["clip"])
    blueprint = dataclasses.replace(port.blueprint, classes=classes, priors=priors)
    weights = _convert(port, tensors, Network(blueprint), path)

    if not quiet:
        log.info("Read SSD300 of %s, with %d classes besides background", port.name, count)
        for name, value in {"classes": kind, **chosen}.items():
            origin = "as given" if getattr(given, name) else f"assumed; --{name} changes it"
            log.info("  %s: %s (%s)", name, value, origin)
    return blueprint, bgr_to_rgb(weights) if chosen["channels"] == "bgr" else weights


def _recognize(tensors: Tensors, path: Path) -> Port:
    """Returns the port of which more than half of the tensor names occur in the checkpoint."""
    for port in (TORCHVISION, AMDEGROOT):
        if 2 * len(tensors.keys() & port.names.values()) > len(port.names):
            return port
    raise UserError(
        f"{path} is neither torchvision's ssd300_vgg16 nor amdegroot/ssd.pytorch's SSD300: its"
        f" tensors begin with {list(tensors)[:3]!r:.200}. To start training from a backbone's file,"
        " give it to train as --config.weights=FILE."
    )


def _count_classes(port: Port, tensors: Tensors, path: Path) -> int:
    """Returns the number of classes besides background, from the widths of the class heads.

    The most common width is taken, so that a later error names the head that is misshapen.
    """
    names = [port.names[f"class_heads.{level}.conv.bias"] for level in range(len(VOC300.levels))]
    counts = [
        tensors[name].size // len(level.shapes) - 1 if name in tensors else 0
        for name, level in zip(names, VOC300.levels, strict=True)
    ]
    count = max(counts, key=counts.count)
    if not 1 <= count <= 100_000:
        raise UserError(f"{path} does not fit the model: {names[0]} is missing or misshapen.")
    return count


def _usual_conventions(port: Port, count: int, path: Path) -> dict[str, Any]:
    """Returns the `channels`, `priors` and `clip` that the checkpoint was probably made with."""
    if port is AMDEGROOT and path.name.lower().startswith(_CONVERTED_FROM_CAFFE.lower()):
        return {"channels": "bgr", "priors": "voc", "clip": "nothing"}
    # amdegroot's model picks its priors by the number of classes.
    priors = "voc" if port is AMDEGROOT and count == 20 else "coco"
    return {"channels": "rgb", "priors": priors, "clip": port.clip}


def _convert(port: Port, tensors: Tensors, network: Network, path: Path) -> Weights:
    """Returns the network's weights from a port's tensors, all of which must have a place."""
    weights = {}
    for ours, theirs in port.names.items():
        shape, is_kernel = network.shapes[ours], ours.endswith(".kernel")
        weights[ours] = to_weight(tensors.get(theirs), theirs, shape, path, is_kernel)
    # A fork with more layers, such as an SSD512, would otherwise load and detect wrongly.
    for name in sorted(tensors.keys() - port.names.values()):
        if name.endswith((".weight", ".bias")):
            raise UserError(f"{path} does not fit SSD300, which has no place for {name!r:.200}.")
    return weights
