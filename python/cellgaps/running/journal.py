"""Keeps imputed cells beside a checkpoint. The file only grows, so saving costs no more as a run goes on."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from cellgaps.errors import InputError

_MAGIC = b"cellgaps imputed cells\n"
_LENGTH_BYTES = 8

State: TypeAlias = Mapping[str, npt.NDArray[Any]]


def journal_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(checkpoint.name + ".cells")


class Journal:
    """A header that names the run, and then each block as an .npz archive after its length."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with suppress(FileNotFoundError), path.open("rb") as file:
            if not _MAGIC.startswith(file.read(len(_MAGIC))):
                raise InputError(f"{path} is not part of a cellgaps checkpoint: give another checkpoint path")

    def replay(self, run: str) -> Iterator[State]:
        """Yields the blocks that are whole and belong to `run`, and then removes whatever else the file holds."""
        self._path.touch()
        header, size = _MAGIC + run.encode(), self._path.stat().st_size
        with self._path.open("r+b") as file:
            if file.read(len(header)) != header:
                file.seek(0)
                file.truncate()
                file.write(header)
            end = file.tell()
            while 0 < (length := int.from_bytes(file.read(_LENGTH_BYTES), "little")) <= size - file.tell():
                try:
                    with np.lib.npyio.NpzFile(io.BytesIO(file.read(length))) as archive:
                        block = dict(archive)
                except (zipfile.BadZipFile, KeyError, ValueError, NotImplementedError, EOFError):
                    break  # torn or damaged, as the zip's CRC tells: these cells are done again
                end = file.tell()
                yield block
            file.truncate(end)

    def append(self, block: State) -> None:
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **block)
        with self._path.open("ab") as file:
            file.write(len(archive.getbuffer()).to_bytes(_LENGTH_BYTES, "little"))
            file.write(archive.getbuffer())
