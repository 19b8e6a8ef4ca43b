"""The faults that a file's name and first bytes show. This loads nothing heavy, so a command can answer at once."""

from pathlib import Path

from cellgaps.errors import InputError
from cellgaps.io.files import FilePath, reading, suffix_of
from cellgaps.io.formats.market_header import read_header

HDF5_SUFFIXES = (".h5ad", ".h5", ".hdf5", ".h5mu", ".loom")

_UNREAD = {
    (".qs", ".qs2", ".h5seurat"): "save the object from R with saveRDS",
    (".7z", ".rar"): "unpack it first",
    (".npy", ".npz", ".mat", ".pkl", ".pickle", ".feather"): "load the matrix in Python, and pass that",
}


def refuse_unread_format(path: Path) -> None:
    for suffixes, advice in _UNREAD.items():
        if suffix_of(path) in suffixes:
            raise InputError(f"{suffix_of(path)} files cannot be read: {advice}")


def screen(source: FilePath) -> None:
    """Takes the first steps of the file's own reader, and so refuses nothing that could be read."""
    with reading(source) as path:
        if not path.is_file():  # A pipe can be read only once.
            return
        refuse_unread_format(path)
        if suffix_of(path) == ".mtx":
            read_header(path)
        elif suffix_of(path) in HDF5_SUFFIXES:
            from cellgaps.io.formats.hdf5 import open_hdf5

            open_hdf5(path).close()
        else:
            path.open("rb").close()
