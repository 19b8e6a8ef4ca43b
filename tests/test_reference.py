import argparse
import dataclasses
import re
from pathlib import Path

import pytest

import cellgaps as cg
from cellgaps.cli import COMMANDS, build_parser

PAGE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
INTERNAL = {"record"}


def section(heading):
    [text] = re.findall(rf"^#+ {heading}\b.*?(?=^#|\Z)", PAGE, re.DOTALL | re.MULTILINE)
    return text


def names_in(text):
    return set(re.findall(r"`(?:cg\.)?(\w+)[`(.]", text))


def test_every_public_name_is_listed():
    assert set(cg.__all__) - {"metrics", "plot"} - names_in(section("Functions")) == set()
    scores, plots = section("Scores and plots").split("`cg.plot.`")
    assert set(cg.metrics.__all__) - names_in(scores) == set()
    assert set(cg.plot.__all__) - names_in(plots) == set()


@pytest.mark.parametrize(
    ("kind", "heading"),
    [(cg.Factorization, "Factorization"), (cg.Imputation, "Imputation"), (cg.PatternChoice, "Functions")],
)
def test_every_member_of_a_result_is_listed(kind, heading):
    members = {*dir(kind), *(field.name for field in dataclasses.fields(kind))}
    assert {name for name in members if name[0] != "_"} - INTERNAL - names_in(section(heading)) == set()


@pytest.mark.parametrize("name", [module.__name__.rpartition(".")[2] for module in COMMANDS])
def test_each_command_is_listed_with_exactly_its_flags(name):
    [commands] = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    flags = {flag for action in commands.choices[name]._actions for flag in action.option_strings} - {"-h", "--help"}
    assert set(re.findall(r"`(-[\w-]+)`", section(f"cellgaps {name}"))) == flags
