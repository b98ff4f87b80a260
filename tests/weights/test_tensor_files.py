import contextlib
import pickle
import tracemalloc
import zipfile

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from ssd_jax.core.errors import UserError
from ssd_jax.weights.tensor_files import read_tensors, to_weight
from tests.weights.torch_format import Call, legacy_bytes, zip_bytes

KERNEL = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
TENSORS = {"conv.weight": KERNEL, "conv.bias": np.float32([1, -1])}
every_format = pytest.mark.parametrize("write", [zip_bytes, legacy_bytes, safetensors.numpy.save])
pickled_formats = pytest.mark.parametrize("write", [zip_bytes, legacy_bytes])


@pytest.fixture
def read(tmp_path):
    def read_bytes(data):
        (tmp_path / "weights.pth").write_bytes(data)
        return read_tensors(tmp_path / "weights.pth")

    return read_bytes


@every_format
@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod.module."])
def test_the_format_is_told_by_content_and_wrappers_lose_their_prefix(write, prefix, read):
    found = read(write({prefix + name: tensor for name, tensor in TENSORS.items()}))
    np.testing.assert_equal(found, TENSORS)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float64])
def test_other_precisions_become_float32_in_flaxs_layout(dtype, read):
    found = read(safetensors.numpy.save({"k": KERNEL.astype(dtype)}))
    weight = to_weight(found["k"], "k", (2, 2, 3, 2), "file", kernel=True)
    assert weight.dtype == np.float32
    assert weight[0, 1, 2, 1] == KERNEL[1, 2, 0, 1]


@pickled_formats
@pytest.mark.parametrize("key", ["model", "state_dict", "model_state_dict", "net"])
def test_a_function_named_in_the_file_is_never_called(write, key, read, tmp_path):
    marker = tmp_path / "marker"
    found = read(write({"args": Call("os.mkdir", (str(marker),)), key: TENSORS}))
    np.testing.assert_equal(found, TENSORS)
    assert not marker.exists()


@pytest.mark.slow
@every_format
def test_a_file_cut_anywhere_is_refused_by_name(write, read):
    data = write(TENSORS)
    for length in range(len(data)):
        with pytest.raises(UserError, match=r"weights\.pth"):
            read(data[:length])


@pytest.mark.slow
@every_format
def test_a_damaged_byte_neither_crashes_nor_takes_much_memory(write, read):
    data = write(TENSORS)
    read(data)
    # The opcodes that take an index or a length from the next bytes.
    damage = (b"\xff", pickle.LONG_BINPUT, pickle.BYTEARRAY8, pickle.BINBYTES)
    tracemalloc.start()
    try:
        for position in range(len(data)):
            for byte in damage:
                with contextlib.suppress(UserError):
                    read(data[:position] + byte + data[position + 1 :])
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"<!DOCTYPE html><title>Not found</title>", "neither safetensors"),
        (b"version https://git-lfs.github.com/spec/v1\n", "neither safetensors"),
        (zip_bytes(TENSORS, zipfile.ZIP_DEFLATED), "compressed"),
        (zip_bytes(TENSORS).replace(b"data.pkl", b"ssd3.pth"), "unpack it first"),
        (zip_bytes(TENSORS).replace(KERNEL.tobytes(), (-KERNEL).tobytes()), "CRC"),
        (zip_bytes({"epoch": 3}), "no state dict"),
        (legacy_bytes(TENSORS).replace(b"K\x0cK\x04", b"K\x7fK\x04"), "size of buffer"),
    ],
    ids=["page", "pointer", "compressed", "archive", "changed", "no tensors", "stride"],
)
def test_other_files_are_refused_with_the_cause(data, cause, read):
    with pytest.raises(UserError, match=cause):
        read(data)
