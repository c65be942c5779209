"""Matrices in .npy files: written a few rows at a time, read through a memory map."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jaxtyping import Float32, Int

from occam.errors import OccamError

DTYPE = np.dtype("<f4")


@dataclass(frozen=True)
class StoredArray:
    path: Path

    def load(self) -> Float32[np.ndarray, "rows width"]:
        """Read-only and memory-mapped."""
        try:
            array: np.ndarray = np.load(self.path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise OccamError(
                f"{self.path} was cleared or damaged while in use. Run again to rebuild it."
            ) from error
        return array


class RowWriter:
    """Fills a file's rows in any order.

    It writes, where a memory map would store: the pages of a map count against the process, and
    a full disk under one is a bus error rather than an exception.
    """

    def __init__(self, file: BinaryIO, rows: int, width: int) -> None:
        header = {"descr": DTYPE.str, "fortran_order": False, "shape": (rows, width)}
        np.lib.format.write_array_header_1_0(file, header)
        self._file = file
        self._start = file.tell()
        self._row_bytes = width * DTYPE.itemsize
        self._written = np.zeros(rows, dtype=bool)

    @property
    def complete(self) -> bool:
        return bool(self._written.all())

    def write(self, rows: Int[np.ndarray, " n"], values: Float32[np.ndarray, "n width"]) -> None:
        values = np.ascontiguousarray(values, dtype=DTYPE)
        run_starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        for first, stop in pairwise([*run_starts, len(rows)]):
            self._file.seek(self._start + int(rows[first]) * self._row_bytes)
            self._file.write(values[first:stop].data)
        self._written[rows] = True
