"""The recipes of the manual, which the tests run as they are written."""

import os
import re
import shlex
import sys
from pathlib import Path

from cellgaps.cli import main

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "RETICULATE_PYTHON": sys.executable,
}


def recipes(language):
    page = (ROOT / "docs" / "lab.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def run_commands(recipe):
    """Returns how many there were."""
    commands = [shlex.split(line) for line in recipe.splitlines()]
    for program, *arguments in commands:
        assert (program, main(arguments)) == ("cellgaps", 0)
    return len(commands)
