"""The reference is generated from docstrings and the parser, so whatever is public must describe itself there."""

import argparse
import ast
import inspect
import itertools

import pytest

import cellgaps as cg
from cellgaps.cli import build_parser

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (cg, cg.metrics, cg.plot)
    for name in module.__all__
    if name != "__version__"
}
[COMMANDS] = (action.choices for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))


def undescribed_fields(kind):
    """A field's docstring is the string on the line after it, which only the source shows."""
    [definition] = ast.parse(inspect.getsource(kind)).body
    return [
        line.target.id
        for line, following in itertools.pairwise([*definition.body, None])
        if isinstance(line, ast.AnnAssign) and not isinstance(following, ast.Expr)
    ]


def test_every_public_name_has_a_docstring():
    assert [name for name, value in PUBLIC.items() if not value.__doc__] == []


@pytest.mark.parametrize("kind", [cg.Factorization, cg.Imputation, cg.PatternChoice, cg.metrics.Trajectory])
def test_every_member_of_a_result_has_a_docstring(kind):
    bare = []
    for base in kind.__mro__[:-1]:
        bare += undescribed_fields(base)
        bare += [name for name, value in vars(base).items() if hasattr(value, "__get__") and not value.__doc__]
    assert [name for name in bare if not name.startswith("_")] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_has_help(name):
    assert COMMANDS[name].description
    assert [action.dest for action in COMMANDS[name]._actions if not action.help] == []
