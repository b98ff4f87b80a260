"""Reads the files of `torch.save` without PyTorch, and without running any code in them.

Such a file is a pickle that refers to flat buffers, which PyTorch calls storages. A pickle can name
any function to call, so nothing that it names is imported. Each name gets a stand-in, which only
records or discards its arguments.
"""

import collections
import functools
import io
import pickle
import pickletools
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
MAX_PICKLE_BYTES = 2**23  # a pickle holds only names and shapes, about 10 KiB for an SSD

# The keys under which training scripts store a state dict.
_WRAPPERS = ("model", "state_dict", "model_state_dict", "net")
_FLOATS: dict[str, Any] = {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": jnp.bfloat16}
_INTEGERS = {"Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_DTYPES = {f"{kind}Storage": np.dtype(dtype) for kind, dtype in (_FLOATS | _INTEGERS).items()}


class Storage(NamedTuple):
    """A reference to a flat buffer, from its element `start` on."""

    key: str
    kind: str
    start: int


class Tensor(NamedTuple):
    """A view of a storage. Offset and strides count elements."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self, data: bytes | memoryview) -> np.ndarray:
        """Returns a read-only view of its storage's bytes. NumPy refuses one that exceeds them."""
        dtype = _DTYPES[self.storage.kind]
        offset = (self.storage.start + self.offset) * dtype.itemsize
        strides = [stride * dtype.itemsize for stride in self.strides]
        array = np.ndarray(self.shape, dtype, data, offset, strides)
        if array.nbytes > len(data):
            raise ValueError("a tensor is larger than its storage")
        return array


def read_zip(path: Path) -> dict[str, np.ndarray]:
    """Returns the state dict in a file of PyTorch 1.6 or later: an uncompressed zip archive."""
    data = path.read_bytes()
    archive = zipfile.ZipFile(io.BytesIO(data))
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "data.pkl" not in entries:
        raise ValueError("it is an archive of other files, so unpack it first")
    # `torch.save` never compresses, and unpacking a compressed entry could fill the memory.
    unpacked = sum(entry.file_size for entry in entries.values())
    if len(data) < unpacked or any(entry.compress_type for entry in entries.values()):
        raise ValueError("it is compressed, which torch.save does not do")
    saved = _Unpickler(_next_pickle(archive.read(entries["data.pkl"]), 0), {}).load()
    return _state_dict(saved, functools.cache(lambda key: archive.read(entries[f"data/{key}"])))


def read_legacy(path: Path) -> dict[str, np.ndarray]:
    """Returns the state dict in an older file: five pickles, then each storage after its length."""
    data, position, loaded = path.read_bytes(), 0, []
    kinds: dict[str, str] = {}
    for _ in range(5):  # magic number, version, system, the saved object, the storages' order
        source = _next_pickle(data, position)
        loaded.append(_Unpickler(source, kinds).load())
        position += len(source)
    storages = {}
    for key in loaded[4]:
        start, length = position + 8, int.from_bytes(data[position : position + 8], "little")
        position = start + length * _DTYPES[kinds[key]].itemsize
        if position > len(data):
            raise ValueError("it is cut short")
        storages[key] = memoryview(data)[start:position]
    return _state_dict(loaded[3], storages.__getitem__)


def _state_dict(saved: Any, read: Callable[[str], bytes | memoryview]) -> dict[str, np.ndarray]:
    """Returns the arrays of the state dict in a saved object. `read` gives a storage by its key."""
    saved = saved if isinstance(saved, dict) else {}
    saved = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), dict)), saved)
    tensors = {
        name: value.array(read(value.storage.key))
        for name, value in saved.items()
        if isinstance(name, str) and isinstance(value, Tensor)
    }
    if not tensors:
        raise ValueError("it holds no state dict, as torch.save(model.state_dict(), FILE) writes")
    return tensors


def _next_pickle(data: bytes, start: int) -> bytes:
    """Returns the bytes of the pickle that begins at `start`, after checking its opcodes.

    The unpickler would allocate as much memory as a damaged length or index asks for.
    """
    stream = io.BytesIO(data[start : start + MAX_PICKLE_BYTES])
    for opcode, argument, _ in pickletools.genops(stream):
        if opcode.name.endswith("PUT") and argument > stream.tell():  # type: ignore[operator]
            raise ValueError("its pickle is damaged")
    return data[start : start + stream.tell()]


class _Ignored:
    """A stand-in for any object that is not needed, such as a training run's scheduler."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


class _Unpickler(pickle.Unpickler):
    """An unpickler that builds only plain containers and `Tensor`s, and imports nothing."""

    def __init__(self, source: bytes, kinds: dict[str, str]) -> None:
        super().__init__(io.BytesIO(source), encoding="latin1")  # Python 2 wrote the oldest files
        self.kinds = kinds  # gets the kind of each storage that the pickle refers to, by its key

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: Tensor(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return _Ignored

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] != "storage":
            return _Ignored
        _, kind, key, _, _, *view = reference
        self.kinds[key] = kind
        return Storage(key, kind, view[0][1] if view and view[0] else 0)
