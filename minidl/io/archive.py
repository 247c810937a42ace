"""Arrays on disk: `.npz` files that hold no pickles, are written atomically and are checked when read."""

import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from minidl import system

FORMAT_VERSION = 2
MAX_BYTES = 16 * 2**30
"""The most that the arrays of one file may take in memory."""
MAX_ARRAYS = 10_000

_META = "__minidl__"
_DEFLATE_RATIO = 1032  # No deflate stream unpacks to more than this many times its size.

# What zipfile, and NumPy's parser of array headers, raise on bytes that make no sense.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def write(path: str | os.PathLike[str], meta: Mapping[str, Any], arrays: Mapping[str, ArrayLike]) -> None:
    """Save host `arrays`, and `meta` as JSON. If this fails or is killed, the old file is still whole."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    entries = {_META: json.dumps({"version": FORMAT_VERSION, "meta": meta}).encode(), **arrays}
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in entries.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        npy.write_array(member, np.asarray(array), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        system.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The `meta` and the `arrays` that `write` saved."""
    arrays = read_arrays(path)
    try:
        header = json.loads(arrays.pop(_META).tobytes())
        version, meta = int(header["version"]), dict(header["meta"])
    except (KeyError, OverflowError, RecursionError, TypeError, ValueError):
        raise ValueError(f"{path} is not a model or a checkpoint saved by minidl") from None
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}; this minidl reads 1 to {FORMAT_VERSION}")
    return meta, arrays


def read_arrays(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """The arrays of any `.npz` file. Every header is checked before the first array is allocated."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
                _check_claims(archive, members, os.fstat(file.fileno()).st_size)
                return {member.filename.removesuffix(".npy"): _array(archive, member) for member in members}
        except _DAMAGE as error:
            cause = str(error).partition("\n")[0][:200] or "it ends too soon"
            raise ValueError(f"cannot read {path} as an .npz file: {cause}") from None


def _check_claims(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], file_size: int) -> None:
    if len(members) > MAX_ARRAYS:
        raise ValueError(f"it has {len(members):,} arrays; the limit is {MAX_ARRAYS:,}")
    total = 0
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename!r} is compressed in a way that NumPy does not use")
        with archive.open(member) as stream:
            claimed = _claimed_bytes(stream, member.filename)
            held = member.file_size - stream.tell()
        total += claimed
        if total > MAX_BYTES:
            raise ValueError(f"it claims {total:,} bytes of arrays; the limit is {MAX_BYTES // 2**30} GiB")
        if claimed != held or total > _DEFLATE_RATIO * file_size:
            raise ValueError(f"{member.filename!r} does not hold the {claimed:,} bytes that it claims")


def _claimed_bytes(stream: IO[bytes], name: str) -> int:
    # NumPy needs later versions only for record arrays, and their headers may be of any length.
    if npy.read_magic(stream) != (1, 0):
        raise ValueError(f"{name!r} is not a plain array")
    shape, _, dtype = npy.read_array_header_1_0(stream)
    if dtype.hasobject:
        raise ValueError(
            f"{name!r} holds pickled Python objects, which are unsafe to load; "
            "save it with .astype(float) or .astype(str)"
        )
    if dtype.itemsize == 0 or not all(0 <= length < 2**63 for length in shape):
        raise ValueError(f"{name!r} has an impossible shape or type")
    return math.prod(shape) * dtype.itemsize


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as stream:
        return npy.read_array(stream, allow_pickle=False)
