"""Output files appear whole or not at all, and never harm an input."""

import errno
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from cellgaps.errors import InputError
from cellgaps.io.companions import is_part_of
from cellgaps.io.files import FilePath, as_path, is_path
from cellgaps.io.ledger import ledger
from cellgaps.io.locks import locked
from cellgaps.io.signals import sigterm_as_exit

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NOT_SUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


def check_output(path: FilePath, *inputs: Path | None, folder: bool = False) -> Path:
    """Refuses, before any long work, a destination that could not be written or that would harm an input.

    The inputs are those given here, and all that the call has read or will read. With `folder`, the destination is a
    folder that will be written whole.
    """
    if not is_path(path):
        raise InputError(f"the output must be a path, not {path!r}")
    path, account = as_path(path), ledger()
    try:
        sources = {as_path(source): "an input" for source in inputs if source is not None} | account.inputs
        for source, role in sources.items():
            _refuse_if_harmed(path, source, role)
        if path.exists() and not (path.is_dir() if folder else path.is_file()):
            kind = "a folder" if path.is_dir() else "a file" if path.is_file() else "a device or a pipe"
            raise InputError(f"{path} is {kind}: give the name of a {'folder' if folder else 'file'}")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        parent = path.resolve().parent
        if not parent.is_dir():
            raise InputError(f"cannot write {path}: the folder {parent} does not exist")
        tempfile.TemporaryFile(dir=parent).close()  # on network drives, the permission bits do not tell
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    account.outputs[path.resolve()] = partial(_refuse_if_harmed, path)
    return path


def _refuse_if_harmed(path: Path, source: Path, role: str) -> None:
    target, origin = path.resolve(), source.resolve()
    if target == origin or (path.exists() and source.exists() and path.samefile(source)):
        harm = f"is {role}"
    elif target.is_relative_to(origin):
        harm = f"lies inside {source}, which is {role}"
    elif origin.is_relative_to(target):
        harm = f"holds {source}, which is {role}"
    elif is_part_of(source, path):
        harm = f"would replace or hide a part of {source}, which is {role}"
    else:
        return
    raise InputError(f"{path} {harm}: what is read and what is written must be different files")


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yields a draft of the same name to write, as a file or a folder. It becomes `path` if the block succeeds."""
    target = path.resolve()  # a link goes on pointing at the output
    with sigterm_as_exit(), scratch_folder(target) as scratch:
        draft = scratch / "new" / path.name
        try:
            draft.parent.mkdir()
            yield draft
            for file in filter(Path.is_file, (draft, *draft.rglob("*"))):
                _sync(file)
        except Exception as error:
            if (code := _error_code(error, draft)) in _NO_ROOM:
                raise OSError(code, os.strerror(code), str(path)) from error
            raise
        with suppress(OSError):  # A private file stays private, unless the drive has no permissions.
            shutil.copymode(target, draft)
        try:
            if draft.is_dir() and target.is_dir():  # no call replaces a folder that has files in it
                target.replace(scratch / "old")
            draft.replace(target)
        finally:
            if (scratch / "old").exists() and not target.exists():
                (scratch / "old").replace(target)
    ledger().wrote(path)


@contextmanager
def scratch_folder(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`. It is locked while in use, so one that is not was left by a killed run."""
    prefix = f".cellgaps-{zlib.crc32(os.fsencode(target.name)):08x}-"
    for older in target.parent.glob(f"{prefix}*"):
        with locked(older / "lock") as is_abandoned:
            pass
        if is_abandoned:
            shutil.rmtree(older, ignore_errors=True)
    with ExitStack() as stack:
        scratch = Path(tempfile.mkdtemp(dir=target.parent, prefix=prefix))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        stack.enter_context(locked(scratch / "lock"))
        yield scratch


def _error_code(error: Exception, draft: Path) -> int:
    """Polars gives the operating system's code only in the text of its own exceptions."""
    if "transport error" in str(error):  # A failure within a Parquet header has no code, so the write is tried again.
        try:
            with draft.open("ab") as file:
                file.write(bytes(2**16))
        except OSError as again:
            error = again
    quoted = re.search(r"os error (\d+)", str(error))
    return int(quoted[1]) if quoted else getattr(error, "errno", None) or 0


def _sync(file: Path) -> None:
    """A network drive may report a full disk only now."""
    with file.open("r+b") as written:
        try:
            os.fsync(written.fileno())
        except OSError as error:
            if error.errno not in _NOT_SUPPORTED:
                raise
