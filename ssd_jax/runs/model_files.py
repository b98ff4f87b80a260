"""Model files: a whole detector in one safetensors file, which can be read in place of a run.

The tensors are the weights. The metadata has one entry, `ssd-jax`, with a `Header` as JSON.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from ssd_jax.core.errors import UserError

VERSION = 3
BUILTIN = "builtin:voc"
_BUILTIN_FILE = Path(__file__).parents[1] / "weights" / "voc.safetensors"
_ON_THE_HUB = "model.safetensors"
_KEY = "ssd-jax"
_MAX_HEADER_BYTES = 90_000_000  # safetensors reads 100 MB, with its own table and escapes

log = logging.getLogger(__name__)

Run = str | os.PathLike[str]


class _Versioned(msgspec.Struct):
    version: int


class Sketch(msgspec.Struct, array_like=True):
    """What a model file keeps of a training image, to recognize its copies by."""

    name: str  # a hash of the name that Roboflow's versions of it share, if it has one
    digest: str
    pixels: bytes  # 8x8 greys and 2x2 colours
    size: tuple[int, int]
    boxes: bytes  # corners as little-endian uint16, in 65535ths of the image


class Header(_Versioned):
    """All that a model file holds beside its weights."""

    record: dict[str, Any]  # as in run.json, with a format of its own
    trained_on: list[str]  # the digests of training images, of which a sketch's may be left out
    checksum: str  # of the weights
    sketches: Sequence[Sketch] = ()  # only in version 2
    packed_sketches: bytes = b""  # from version 3: their list in MessagePack, compressed by zlib
    header_checksum: str = ""  # from version 2: of the header's JSON text, with this value empty


def is_model_name(run: Run) -> bool:
    """Returns whether this is no path, but names a model in the package or on Hugging Face."""
    return os.fspath(run).startswith(("builtin:", "hf:"))


def is_model_file(run: Run) -> bool:
    """Returns whether this is the name or the path of a model file, and not of a folder."""
    return is_model_name(run) or Path(run).expanduser().is_file()


def serialize(
    record: dict[str, Any],
    weights: Mapping[str, Any],
    trained_on: Collection[str] = (),
    sketches: Sequence[Sketch] = (),
) -> bytes:
    """Returns a model file's content."""
    tensors = {name: np.array(value, order="C") for name, value in weights.items()}
    others = sorted(set(trained_on) - {sketch.digest for sketch in sketches})
    packed = zlib.compress(msgspec.msgpack.encode(sketches))
    header = Header(VERSION, record, others, _checksum(tensors, VERSION), packed_sketches=packed)
    if len(msgspec.json.encode(header)) > _MAX_HEADER_BYTES:
        log.warning(
            "A model file has no room for sketches of %s training images. It will recognize them"
            " only where they are unchanged, so evaluate the run itself.",
            f"{len(sketches):,}",
        )
        header.trained_on, header.packed_sketches = sorted(trained_on), b""
    header.header_checksum = hashlib.sha256(msgspec.json.encode(header)).hexdigest()
    return safetensors.numpy.save(tensors, {_KEY: msgspec.json.encode(header).decode()})


def read_header(run: Run) -> Header:
    """Returns the header, once it has passed its checksum. None of the weights are read."""
    with _opened(run) as file:
        if (text := (file.metadata() or {}).get(_KEY)) is None:
            raise UserError(
                f"{run} holds tensors, but no detector that ssd-jax export wrote. For another"
                " project's SSD, see `ssd-jax import --help`."
            )
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise UserError(f"{run} has version {version}, of a newer ssd-jax. Upgrade to open it.")
        header = msgspec.json.decode(text, type=Header)
    if header.header_checksum or version != 1:
        unsigned = text.replace(header.header_checksum, "").encode()
        if hashlib.sha256(unsigned).hexdigest() != header.header_checksum:
            raise UserError(f"{run} is damaged: the checksum of its header is wrong.")
    return header


def read_images(run: Run) -> tuple[frozenset[str], Sequence[Sketch]]:
    """Returns the digests of all the training images, and the sketches that the file has."""
    header = read_header(run)
    sketches = header.sketches
    if header.packed_sketches:
        try:
            # The limit keeps a crafted file from filling the memory.
            content = zlib.decompressobj().decompress(header.packed_sketches, 4 * _MAX_HEADER_BYTES)
            sketches = msgspec.msgpack.decode(content, type=list[Sketch])
        except (zlib.error, msgspec.DecodeError) as error:
            raise UserError(f"{run} is damaged: its sketches cannot be read ({error}).") from None
    return frozenset([*header.trained_on, *(sketch.digest for sketch in sketches)]), sketches


def read_weights(run: Run) -> dict[str, np.ndarray]:
    """Returns the weights by name, once they pass their checksum. float16 becomes float32."""
    header = read_header(run)
    with _opened(run) as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    if _checksum(tensors, header.version) != header.checksum:
        raise UserError(f"{run} is damaged: the checksum of its weights is wrong.")
    return {n: t.astype(np.float32) if t.dtype == np.float16 else t for n, t in tensors.items()}


@contextlib.contextmanager
def _opened(run: Run) -> Iterator[Any]:
    """Yields the open safetensors file, and raises a `UserError` if it is malformed."""
    path = _locate(os.fspath(run)) if is_model_name(run) else Path(run).expanduser()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, msgspec.DecodeError, TypeError) as error:
        raise UserError(
            f"{run} is neither a run's folder nor a whole model.safetensors of ssd-jax export"
            f" ({error!s:.200}). For a PyTorch checkpoint, see `ssd-jax import --help`."
        ) from None


@functools.cache  # so that the record and the weights are of one commit
def _locate(name: str) -> Path:
    """Returns the local path of a named model's file, which is downloaded if necessary."""
    if name == BUILTIN:
        return _BUILTIN_FILE
    if not (parts := re.fullmatch(r"hf:(\w[\w.-]*/[\w.-]+)(?:@(.+))?", name)):
        raise UserError(f"{name} must be {BUILTIN}, hf:OWNER/NAME, or hf:OWNER/NAME@REVISION.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(parts[1], _ON_THE_HUB, revision=parts[2]))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(
            f"Could not fetch the {_ON_THE_HUB} of {name} from Hugging Face: {cause}\n"
            "A private model needs `hf auth login`. Offline, give the path of a copy of that file."
        ) from None


def _checksum(tensors: Mapping[str, np.ndarray], version: int) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        if version > 1:  # the same bytes mean other weights under another name, type or shape
            digest.update(msgspec.json.encode([name, tensor.dtype.name, tensor.shape]))
        digest.update(np.ravel(tensor).view(np.uint8).data)
    return digest.hexdigest()
