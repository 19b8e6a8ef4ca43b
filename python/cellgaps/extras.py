"""Libraries that only some features need."""

import importlib
from typing import Any


class MissingExtraError(ImportError):
    """An optional library is not installed. The message gives the command that installs it."""


def require(module: str, purpose: str, install: str | None = None) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = install or module.partition(".")[0]
        raise MissingExtraError(f"{purpose} needs a library that is not installed: pip install {package}") from error
