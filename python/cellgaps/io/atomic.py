"""Output files appear whole or not at all, and never replace an input."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from cellgaps.errors import InputError
from cellgaps.io.files import FilePath, as_path, is_path, is_zarr
from cellgaps.io.formats.parts import files_of


def check_output(path: FilePath, *inputs: Path | None, folder: bool = False) -> Path:
    """Refuses, before any long work, a destination that could not be written or that is part of the `inputs`.

    With `folder`, the destination is a folder that will be written whole.
    """
    if not is_path(path):
        raise InputError(f"the output must be a path, not {path!r}")
    path = as_path(path)
    try:
        _check_not_input(path, [as_path(source) for source in inputs if source is not None])
        if path.exists() and not (path.is_dir() if folder else path.is_file()):
            kind = "a folder" if path.is_dir() else "a file" if path.is_file() else "a device or a pipe"
            raise InputError(f"{path} is {kind}: give the name of a {'folder' if folder else 'file'}")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        parent = path.resolve().parent
        if not parent.is_dir():
            raise InputError(f"cannot write {path}: the folder {parent} does not exist")
        with tempfile.TemporaryFile(dir=parent):  # on network drives, the permission bits do not tell
            return path
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _check_not_input(path: Path, inputs: list[Path]) -> None:
    target = path.resolve()
    for source in filter(Path.exists, inputs):
        if path.exists() and path.samefile(source):
            raise InputError(f"{path} is an input: choose another name for the output")
        is_inside = is_zarr(source) and target.is_relative_to(source.resolve())
        if is_inside or (path.exists() and any(path.samefile(part) for part in files_of(source))):
            raise InputError(f"{path} is a part of the input {source}: choose another name for the output")
        if source.resolve().is_relative_to(target):
            raise InputError(f"{path} holds the input {source}: choose another name for the output")


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yields a draft of the same name to write, as a file or a folder. It becomes `path` if the block succeeds."""
    target = path.resolve()  # a link goes on pointing at the output
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".cellgaps-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        for file in filter(Path.is_file, (draft, *draft.rglob("*"))):
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)  # a private file stays private
        if draft.is_dir() and target.is_dir():  # no call replaces a folder that has files in it
            old = target.replace(Path(scratch, "old" if path.name != "old" else "older"))
            try:
                draft.replace(target)
            except BaseException:
                old.replace(target)
                raise
        else:
            draft.replace(target)


def open_output(path: Path) -> IO[bytes]:
    """Opens a file for writing, compressed if its name ends in .gz."""
    if path.suffix.lower() == ".gz":
        return cast(IO[bytes], gzip.GzipFile(path, "wb", compresslevel=3, mtime=0))
    return path.open("wb")
