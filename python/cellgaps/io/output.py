"""Output files appear whole or not at all, and never replace an input."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cellgaps.errors import InputError


def check_output(path: str | os.PathLike[str], *inputs: Path | None) -> Path:
    """Refuses, before any long work, a destination that could not be written or that is one of the `inputs`."""
    path = Path(path).expanduser()
    if path.exists() and any(source and source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input: choose another name for the output")
    if path.is_dir():
        raise InputError(f"{path} is a folder: give a file name")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {path.parent} is read-only")
    return path


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yields a draft of the same name to write. It becomes `path` if the block succeeds."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(path)
