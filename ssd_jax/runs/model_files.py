"""A whole detector in one safetensors file, which may stand wherever a run's folder is read.

The tensors are the weights. The metadata has one entry, `ssd-jax`, with a `Header` as JSON.
"""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from ssd_jax.core.errors import UserError

VERSION = 1
HUB_PREFIX = "hf:"
_ON_THE_HUB = "model.safetensors"
_KEY = "ssd-jax"

Run = str | os.PathLike[str]


class _Versioned(msgspec.Struct):
    version: int


class Header(_Versioned):
    """All that a model file holds beside its weights."""

    record: dict[str, Any]  # as in run.json, with a format of its own
    trained_on: list[str]  # the digests of the pictures
    checksum: str  # of the weights


def is_model_file(run: Run) -> bool:
    """Whether this names a file, here or on Hugging Face, rather than a run's folder."""
    return os.fspath(run).startswith(HUB_PREFIX) or Path(run).expanduser().is_file()


def serialize(
    record: dict[str, Any], weights: Mapping[str, Any], trained_on: Collection[str] = ()
) -> bytes:
    """A model file's content."""
    tensors = {name: np.array(value, order="C") for name, value in weights.items()}
    header = Header(VERSION, record, sorted(trained_on), _checksum(tensors))
    return safetensors.numpy.save(tensors, {_KEY: msgspec.json.encode(header).decode()})


def read_header(run: Run) -> Header:
    """Reads none of the weights."""
    with _opened(run) as file:
        if (text := (file.metadata() or {}).get(_KEY)) is None:
            raise UserError(
                f"{run} holds tensors, but no detector that ssd-jax export wrote. For another"
                " project's SSD, see ssd-jax import."
            )
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise UserError(f"{run} has version {version}, of a newer ssd-jax. Upgrade to open it.")
        return msgspec.json.decode(text, type=Header)


def read_weights(run: Run) -> dict[str, np.ndarray]:
    """The weights by name. Those that are stored in half precision become float32."""
    expected = read_header(run).checksum
    with _opened(run) as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    if _checksum(tensors) != expected:
        raise UserError(f"{run} is damaged: the checksum of its weights is wrong.")
    return {n: t.astype(np.float32) if t.dtype == np.float16 else t for n, t in tensors.items()}


@contextlib.contextmanager
def _opened(run: Run) -> Iterator[Any]:
    name = os.fspath(run)
    path = _download(name) if name.startswith(HUB_PREFIX) else Path(run).expanduser()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, msgspec.DecodeError, TypeError) as error:
        raise UserError(
            f"{run} is neither a run's folder nor a whole model.safetensors of ssd-jax export"
            f" ({error!s:.200}). For a PyTorch checkpoint, see ssd-jax import."
        ) from None


@functools.cache  # so that the record and the weights are of one commit
def _download(name: str) -> Path:
    if not (parts := re.fullmatch(rf"{HUB_PREFIX}(\w[\w.-]*/[\w.-]+)(?:@(.+))?", name)):
        raise UserError(f"{name} must be hf:OWNER/NAME, or hf:OWNER/NAME@REVISION.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(parts[1], _ON_THE_HUB, revision=parts[2]))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"Could not fetch the {_ON_THE_HUB} of {name} from Hugging Face: {cause}\n"
            "A private model needs hf auth login. Offline, give the path of a copy of that file."
        ) from None


def _checksum(tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(np.ravel(tensors[name]).view(np.uint8).data)
    return digest.hexdigest()
