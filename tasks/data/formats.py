"""Readers of IDX (MNIST's format) and of CIFAR-10's batches. They trust nothing in a file."""

import gzip
import io
import math
import pickletools
import struct
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from minidl.tasks.data.dataset import Part
from minidl.tasks.data.units import Samples

MAX_BYTES = 256 * 2**20
"""The most that one file may hold, unpacked. CIFAR-10's archive holds 176 MiB."""

CIFAR_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_CIFAR_IMAGE = (3, 32, 32)
_MAX_MEMBERS = 100  # CIFAR-10's archive has 9.
_MAX_OPCODES = 200_000  # A pickled batch has about 30,000.
_LIMIT = f"the limit is {MAX_BYTES // 2**20} MiB"


def read_idx(path: Path, dimensions: int) -> Samples:
    """An array of bytes: a magic number, the length of each axis, and the values."""
    with _reading(path) as file:
        magic, *shape = struct.unpack(f">{1 + dimensions}I", file.read(4 + 4 * dimensions))
        if magic != 0x800 + dimensions:
            raise ValueError(f"it is not an IDX file of {dimensions}-dimensional bytes")
        size = math.prod(shape)
        if not 0 < size <= MAX_BYTES:
            raise ValueError(f"its header claims {size:,} bytes; {_LIMIT}")
        values = file.read(size + 1)  # Reading past the end makes gzip test its checksum.
        if len(values) != size:
            raise ValueError(f"it does not hold the {size:,} bytes that its header claims")
        return np.frombuffer(values, np.uint8).reshape(shape)


def read_cifar_batch(path: Path) -> Part:
    """One batch of the binary version (`.bin`) or of the Python version."""
    with _reading(path) as file:
        return _cifar_batch(path.name, memoryview(_contents(file)))


def read_cifar_archive(path: Path) -> list[Part]:
    """The six batches in the `.tar` or `.tar.gz` of either version."""
    with _reading(path) as file:
        contents = _contents(file)
        with tarfile.open(fileobj=io.BytesIO(contents), mode="r:") as tar:
            members = {PurePosixPath(member.name).stem: member for member in islice(tar, _MAX_MEMBERS)}
        if missing := [name for name in CIFAR_BATCHES if name not in members]:
            raise ValueError(f"it has no {missing[0]}")
        batches = []
        for member in map(members.__getitem__, CIFAR_BATCHES):
            batch = memoryview(contents)[member.offset_data : member.offset_data + member.size]
            batches.append(_cifar_batch(member.name, batch))
        return batches


@contextmanager
def _reading(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a packed or a plain file, and name it in any complaint about what it holds."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        try:
            yield file
        except (EOFError, gzip.BadGzipFile, struct.error, tarfile.TarError, ValueError, zlib.error) as error:
            cause = "it ends too soon" if isinstance(error, struct.error) else str(error)[:200]
            raise ValueError(f"{path} is damaged ({cause}); delete it to download it again") from None


def _contents(file: io.BufferedIOBase) -> bytes:
    contents = file.read(MAX_BYTES + 1)
    if len(contents) > MAX_BYTES:
        raise ValueError(f"it is too large; {_LIMIT}")
    return contents


def _cifar_batch(name: str, batch: memoryview) -> Part:
    pixels = math.prod(_CIFAR_IMAGE)
    if name.endswith(".bin"):  # A record is a label and then its image.
        if not batch or len(batch) % (1 + pixels):
            raise ValueError(f"{len(batch):,} bytes are not a whole number of images")
        records = np.frombuffer(batch, np.uint8).reshape(-1, 1 + pixels)
        images, labels = records[:, 1:], records[:, 0]
    else:
        images, labels = _scan_pickle(batch, pixels)
    if labels.max() > 9:
        raise ValueError(f"it has the label {labels.max()}, with 10 classes")
    return images.reshape(-1, *_CIFAR_IMAGE), labels


def _scan_pickle(batch: memoryview, pixels: int) -> Part:
    """Pick the images and labels out of a pickled dict without unpickling it, so that none of it runs.

    The labels are the small integers that follow the key "labels". The images are the one long string,
    and the flag before it says whether they are in Fortran's order.
    """
    labels, images, text, fortran, transposed = bytearray(), b"", b"", False, False
    for opcode, value, _ in islice(pickletools.genops(io.BytesIO(batch)), _MAX_OPCODES):
        if isinstance(value, str | bytes | bytearray):
            text = value.encode("latin-1") if isinstance(value, str) else bytes(value)
            if len(text) > len(images):
                images, transposed = text, fortran
        elif opcode.name == "BININT1" and text == b"labels":
            labels.append(value or 0)
        elif opcode.name in ("NEWTRUE", "NEWFALSE"):
            fortran = opcode.name == "NEWTRUE"
    if not labels or len(images) != pixels * len(labels):
        raise ValueError("it does not hold one image for each label")
    rows = np.frombuffer(images, np.uint8).reshape((-1, pixels), order="F" if transposed else "C")
    return rows, np.frombuffer(labels, np.uint8)
