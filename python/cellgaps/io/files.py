"""Opening input files, so that whatever goes wrong is an InputError that names the file."""

import gzip
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeGuard, cast

from cellgaps.errors import ForkError, InputError
from cellgaps.io.ledger import ledger, marked_files

FilePath: TypeAlias = str | os.PathLike[str]


def is_path(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def are_paths(source: object) -> bool:
    """Whether it is a list of samples' paths, or a dict of them by name."""
    items = list(source.values()) if isinstance(source, Mapping) else source
    return isinstance(items, list | tuple) and len(items) > 0 and all(map(is_path, items))


def as_path(source: FilePath) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111 - Path's own raises on "~$counts.xlsx"


def is_zarr(path: Path) -> bool:
    return (path / ".zgroup").is_file() or (path / "zarr.json").is_file()


def suffix_of(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `Counts.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_output(path: Path) -> IO[bytes]:
    """Opens a file for writing, compressed if its name ends in .gz."""
    if path.suffix.lower() == ".gz":
        return cast(IO[bytes], gzip.GzipFile(path, "wb", compresslevel=3, mtime=0))
    return path.open("wb")


@contextmanager
def reading(source: FilePath) -> Iterator[Path]:
    """Yields the path of a file or folder that exists, and notes it as an input of the call."""
    if not is_path(source):
        raise InputError(f"expected the path of a file or folder, not a {type(source).__name__}")
    path = as_path(source)
    ledger().read(path)
    try:
        if not path.exists():
            raise InputError("there is no such file or folder")
        yield path
    except InputError as error:
        if str(error).startswith((f"{path}:", f"{path}{os.sep}")):
            raise
        raise InputError(f"{path}: {error}") from error.__cause__
    except (ImportError, ForkError):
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


def origins_of(data: Any) -> tuple[Path, ...]:
    """The files behind an input: its paths, the file that backs an AnnData, or those that `read` made it from."""
    from anndata import AnnData  # here, so that `screening` need not wait for it

    if isinstance(data, AnnData):
        return (Path(data.filename),) if data.isbacked else marked_files(data.uns)
    if are_paths(data):
        return tuple(map(as_path, data.values() if isinstance(data, Mapping) else data))
    return (as_path(data),) if is_path(data) else ()


def reading_any(data: object) -> AbstractContextManager[Path | None]:
    """As `reading`, but yields None for data in memory, and notes the files that it came from."""
    for origin in origins_of(data):
        ledger().read(origin)
    return reading(data) if is_path(data) else nullcontext()
