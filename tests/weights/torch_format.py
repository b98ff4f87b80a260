"""Writes PyTorch's two formats without PyTorch. `tests/parity` reads files that it wrote itself."""

import io
import pickle
import zipfile
from typing import NamedTuple

import numpy as np


class Call(NamedTuple):
    """Pickled as a call of the function with this dotted name."""

    name: str
    arguments: tuple


def _dump(value, storages):
    """The opcodes that build a value."""

    def several(values):
        return pickle.MARK + b"".join(_dump(each, storages) for each in values)

    def named(name):
        return pickle.GLOBAL + "{}\n{}\n".format(*name.rsplit(".", 1)).encode()

    if isinstance(value, np.ndarray):
        key = str(len(storages))
        storages[key] = value
        reference = several(["storage"]) + named("torch.FloatStorage")
        reference += several([key, "cuda:0", value.size])[1:] + pickle.TUPLE + pickle.BINPERSID
        view = several([0, value.shape, tuple(stride // 4 for stride in value.strides)])[1:]
        arguments = pickle.MARK + reference + view + pickle.TUPLE
        return named("torch._utils._rebuild_tensor") + arguments + pickle.REDUCE
    if isinstance(value, Call):
        return named(value.name) + several(value.arguments) + pickle.TUPLE + pickle.REDUCE
    if isinstance(value, dict):
        return several(part for pair in value.items() for part in pair) + pickle.DICT
    return pickle.dumps(value, 2)[2:-1]


def zip_bytes(saved, compression=zipfile.ZIP_STORED):
    storages, file = {}, io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("archive/data.pkl", _dump(saved, storages) + pickle.STOP)
        for key, array in storages.items():
            archive.writestr(f"archive/data/{key}", array.tobytes())
    return file.getvalue()


def legacy_bytes(saved):
    storages = {}
    parts = [pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {})]
    parts += [_dump(saved, storages) + pickle.STOP, pickle.dumps(list(storages), 2)]
    parts += [array.size.to_bytes(8, "little") + array.tobytes() for array in storages.values()]
    return b"".join(parts)
