"""Reading one array of an .npz file, which may be damaged or too large for memory."""

import math
import os
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LOCAL_HEADER = struct.Struct("<26x2H")  # it ends in the lengths of the two fields that follow it
_LARGE_BYTES = 2**20


def read_member(archive: zipfile.ZipFile, name: str, is_checked: bool = False) -> NDArray[Any]:
    """Return the array in the file `name` of `archive`. Nothing is unpickled.

    `MemoryError` is raised only if the array really is that large. A header that promises more
    than the file holds is damage, and raises `ValueError`. The checksum may be skipped for a member
    that `is_checked` by an earlier reading.
    """
    try:
        with archive.open(name) as member:
            info = archive.getinfo(name)
            is_plain = info.compress_type == zipfile.ZIP_STORED and info.file_size > _LARGE_BYTES
            if is_plain and archive.filename:
                return _read_directly(archive.filename, info, is_checked)
            return np.lib.format.read_array(member, allow_pickle=False)
    except MemoryError as error:  # NumPy's tells the shape and the type that were asked for
        item = np.dtype(getattr(error, "dtype", np.uint8)).itemsize
        if item * math.prod(getattr(error, "shape", ())) <= archive.getinfo(name).file_size:
            raise
    raise ValueError(f"the header of {name} promises more values than there are")


def _read_directly(path: str, info: zipfile.ZipInfo, is_checked: bool) -> NDArray[Any]:
    """Read straight into the array, which spares the two copies that zipfile's stream makes."""
    with Path(path).open("rb") as file:
        file.seek(info.header_offset)
        start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
        array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
        if (read := file.tell() - start) > info.file_size:
            raise ValueError(f"the header of {info.filename} promises more values than there are")
        if not is_checked and read == info.file_size:  # zipfile too checks only a whole member
            file.seek(start)
            header = zlib.crc32(file.read(read - array.nbytes))
            if zlib.crc32(array.ravel("K").view(np.uint8).data, header) != info.CRC:
                raise zipfile.BadZipFile(f"Bad CRC-32 for file {info.filename!r}")
    return array
