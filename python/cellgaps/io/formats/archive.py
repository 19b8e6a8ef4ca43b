"""Tar and zip archives that hold a 10x folder or a single file."""

import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from cellgaps.data.names import some
from cellgaps.errors import InputError
from cellgaps.io.files import suffix_of
from cellgaps.io.signals import sigterm_as_exit
from cellgaps.io.watched import watched
from cellgaps.memory import size

_ARCHIVE = re.compile(r".*\.(zip|tgz|tar(\.(gz|bz2|xz))?)", re.IGNORECASE)


class _Member(NamedTuple):
    path: PurePosixPath
    n_bytes: int
    open: Callable[[], Any]


def is_archive(path: Path) -> bool:
    return _ARCHIVE.fullmatch(path.name) is not None and not path.is_dir()


@contextmanager
def unpacked_archive(path: Path) -> Iterator[Path]:
    """Yields a temporary copy of the folders that hold a Matrix Market file, or else of the archive's only file."""
    with sigterm_as_exit(), tempfile.TemporaryDirectory() as scratch, _members(path) as found:
        # Hidden names include "..", so nothing can land outside the temporary folder.
        members = [each for each in found if not any(part.startswith((".", "__MACOSX")) for part in each.path.parts)]
        folders = {each.path.parent for each in members if suffix_of(Path(each.path.name)) == ".mtx"}
        if folders:
            members = [each for each in members if each.path.parent in folders]
        elif len(members) != 1 or _ARCHIVE.fullmatch(members[0].path.name):
            listed = some((each.path for each in members), 10)
            raise InputError(
                f"it holds no .mtx file, but these: {listed}. Unpack it, and give the files that you mean."
            )
        if (needed := sum(each.n_bytes for each in members)) > shutil.disk_usage(scratch).free:
            raise InputError(
                f"unpacking it needs {size(needed)} in {tempfile.gettempdir()}: set TMPDIR to a larger one"
            )
        for member in members:
            target = Path(scratch, member.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as copy:
                shutil.copyfileobj(member.open(), copy)
        try:
            yield Path(scratch, *folders) if len(folders) == 1 else Path(scratch) if folders else target
        except InputError as error:
            advice = ", after unpacking the archive" if "give the path of" in str(error) else ""
            raise InputError(str(error).replace(scratch, str(path)) + advice) from error.__cause__


@contextmanager
def _members(path: Path) -> Iterator[list[_Member]]:
    """Only plain files, and no links."""
    if path.suffix.lower() == ".zip":
        with watched(path) as file, zipfile.ZipFile(file) as archive:
            files = (info for info in archive.infolist() if not info.is_dir())
            yield [_Member(_relative(info.filename), info.file_size, partial(archive.open, info)) for info in files]
    else:
        with watched(path, passes=2) as file, tarfile.open(fileobj=file) as tar:  # Listing its members is one pass.
            yield [
                _Member(_relative(info.name), info.size, partial(tar.extractfile, info))
                for info in tar
                if info.isfile()
            ]


def _relative(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/").replace(":", "_").lstrip("/"))
