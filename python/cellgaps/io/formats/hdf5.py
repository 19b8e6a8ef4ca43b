"""What the formats that are stored in HDF5 share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from cellgaps.errors import InputError
from cellgaps.io.watched import watched
from cellgaps.memory import require_memory

QUICKLY_READ_BYTES = 2**26


def open_hdf5(path: Path) -> h5py.File:
    path.open("rb").close()  # h5py would not say that permission is denied
    if not h5py.is_hdf5(path):
        raise InputError("unzip it first" if path.suffix.lower() == ".gz" else "it is not an HDF5 file")
    try:
        return h5py.File(path, "r")
    except BlockingIOError as error:
        raise InputError("another program has it open for writing") from error
    except OSError as error:
        if "lock" not in str(error):
            raise
    return h5py.File(path, "r", locking=False)  # some network drives have no locks


@contextmanager
def reading_hdf5(path: Path) -> Iterator[h5py.File]:
    """For a file that is read whole. The library's own reads would show no progress, and put off Ctrl-C."""
    with open_hdf5(path) as plain:
        if path.stat().st_size < QUICKLY_READ_BYTES or _reaches_other_files(plain):
            yield plain
            return
        with watched(path) as source, h5py.File(source, "r") as file:
            yield file


def _reaches_other_files(group: h5py.Group) -> bool:
    """Links and virtual arrays need the file's name, which the library does not learn from a Python object."""

    def reaches(name: str) -> bool:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            return True
        item = group[name]
        return _reaches_other_files(item) if isinstance(item, h5py.Group) else getattr(item, "is_virtual", False)

    return any(map(reaches, group))


def check_size(group: Any, *, but: tuple[str, ...] = ()) -> None:
    """A small file can claim arrays of any size, so their sizes are added up before any is read."""
    arrays = [array for name, array in arrays_in(group) if name not in but]
    require_memory(sum(math.prod(array.shape or ()) * array.dtype.itemsize for array in arrays), "reading its arrays")


def arrays_in(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in group:
        item = group[name]
        if hasattr(item, "shape"):
            yield prefix + name, item
        else:
            yield from arrays_in(item, f"{prefix}{name}/")


def read_strings(array: h5py.Dataset) -> list[str]:
    return list(array.asstr("utf-8")[()]) if array.size else []
