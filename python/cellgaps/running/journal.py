"""Keeps finished blocks of cells beside a checkpoint. The file only grows, so saving costs no more as a run goes on."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias
from uuid import uuid4

import numpy as np
import numpy.typing as npt

from cellgaps.errors import InputError

State: TypeAlias = Mapping[str, npt.NDArray[Any]]

_MAGIC = b"cellgaps imputed cells\n"
_LENGTH_BYTES = 8
_BLOCK_FILES = 32 * "[0-9a-f]" + ".npz"


def save_block(folder: Path, block: State) -> Path:
    """Each file has a name of its own, since Dask may run a task twice."""
    np.savez(file := folder / f"{uuid4().hex}.npz", allow_pickle=False, **block)
    return file


def load_block(path: Path) -> dict[str, npt.NDArray[Any]]:
    with path.open("rb") as file:
        return _arrays_in(file)


def _arrays_in(file: BinaryIO) -> dict[str, npt.NDArray[Any]]:
    with np.lib.npyio.NpzFile(file) as archive:
        return dict(archive)


class Journal:
    """A header that names the run, and then each block as an .npz archive after its length.

    Every block says which run and which cells it belongs to. So even where the drive has no locks, and two runs write
    at once, no cell can get the values of another. A block that a worker has left in `folder` is entered by the name
    of its file, as its `part`.
    """

    def __init__(self, path: Path, folder: Path) -> None:
        self._path, self.folder = path, folder
        with suppress(FileNotFoundError), path.open("rb") as file:
            if not _MAGIC.startswith(file.read(len(_MAGIC))):
                raise InputError(f"{path} is not part of a cellgaps checkpoint: give another checkpoint path")

    def replay(self, run: str) -> Iterator[State]:
        """Yields the whole blocks of `run` that follow on from the first cell, and removes what comes after them."""
        unused = set(self.folder.glob(_BLOCK_FILES))
        for block in self._blocks(run):
            unused.discard(self.folder / str(block.get("part")))
            yield block
        for file in unused:
            file.unlink()

    def _blocks(self, run: str) -> Iterator[State]:
        header = _MAGIC + run.encode()
        with self._path.open("a+b") as file:
            size, end, done = file.tell(), len(header), 0
            file.seek(0)
            if file.read(end) != header:
                file.truncate(0)
                file.write(header)
                return
            while 0 < (length := int.from_bytes(file.read(_LENGTH_BYTES), "little")) <= size - file.tell():
                try:
                    block = _arrays_in(io.BytesIO(file.read(length)))
                    if "part" in block:
                        block |= load_block(self.folder / str(block["part"]))
                    # The blocks of format version 1 have no labels.
                    start, stop = block.pop("cells") if "cells" in block else (done, done + len(block["lengths"]))
                except (zipfile.BadZipFile, KeyError, ValueError, NotImplementedError, EOFError, FileNotFoundError):
                    break  # It is torn or damaged, as the zip's CRC tells, so these cells are done again.
                if str(block.pop("run", run)) == run and start == done:
                    end, done = file.tell(), stop
                    yield block
            file.truncate(end)

    def append(self, run: str, cells: range, block: State) -> None:
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, run=run, cells=[cells.start, cells.stop], **block)
        with self._path.open("ab") as file:
            file.write(len(archive.getbuffer()).to_bytes(_LENGTH_BYTES, "little") + archive.getbuffer())
