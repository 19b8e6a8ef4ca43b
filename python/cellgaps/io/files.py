"""Opening input files, so that whatever goes wrong is an InputError that names the file."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TypeAlias, TypeGuard

from cellgaps.errors import InputError

FilePath: TypeAlias = str | os.PathLike[str]


def is_path(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def as_path(source: FilePath) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111 - Path's own raises on "~$counts.xlsx"


def is_zarr(path: Path) -> bool:
    return (path / ".zgroup").is_file() or (path / "zarr.json").is_file()


def suffix_of(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `Counts.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def reading(source: FilePath) -> Iterator[Path]:
    """Yields the path of a file or folder that exists."""
    if not is_path(source):
        raise InputError(f"expected the path of a file or folder, not a {type(source).__name__}")
    path = as_path(source)
    try:
        if not path.exists():
            raise InputError("there is no such file or folder")
        yield path
    except InputError as error:
        if str(error).startswith((f"{path}:", f"{path}{os.sep}")):
            raise
        raise InputError(f"{path}: {error}") from error.__cause__
    except ImportError:
        raise
    except PermissionError as error:
        raise InputError(f"{path}: permission to read it is denied") from error
    except MemoryError as error:
        raise InputError(f"{path}: it does not fit in the memory that this process may use") from error
    except BaseException as error:  # decoders raise every kind on damaged bytes, and those in Rust may panic
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{path}: it is damaged, or not in the format that its name says ({cause})") from error


def reading_any(data: object) -> AbstractContextManager[Path | None]:
    """As `reading`, but yields None for data in memory."""
    return reading(data) if is_path(data) else nullcontext()
