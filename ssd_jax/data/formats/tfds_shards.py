"""Random access to the records that TFDS has prepared, without TensorFlow."""

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

# A record's bytes, and a function that reads them again. It holds no file open.
Shard = Iterator[tuple[bytes, Callable[[], bytes]]]

_HEADER = struct.Struct("<QI")  # the length of the record, and a checksum
_FOOTER_SIZE = 4


def read_tfrecord(path: Path) -> Shard:
    """The records of a TFRecord file, TFDS's default, which it reads only through TensorFlow."""
    start, end = 0, path.stat().st_size
    while start + _HEADER.size <= end:
        (length, _) = _HEADER.unpack(_read_span(path, start, _HEADER.size))
        fetch = functools.partial(_read_span, path, start + _HEADER.size, length)
        start += _HEADER.size + length + _FOOTER_SIZE
        if start <= end:
            yield fetch(), fetch


def read_array_record(path: Path) -> Shard:
    """The records of an ArrayRecord file."""
    with _array_reader(path) as reader:
        for index in range(reader.num_records()):
            yield reader.read([index])[0], functools.partial(_read_index, path, index)


def _read_span(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)


def _read_index(path: Path, index: int) -> bytes:
    with _array_reader(path) as reader:
        return reader.read([index])[0]


def _array_reader(path: Path) -> contextlib.closing:
    from array_record.python.array_record_module import ArrayRecordReader

    options = "readahead_buffer_size:0,max_parallelism:0"  # for single records
    return contextlib.closing(ArrayRecordReader(str(path), options, file_reader_buffer_size=2**15))
