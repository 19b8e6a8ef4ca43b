import pytest

import cellgaps as cg
from cellgaps.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")


@pytest.fixture
def source(planted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cg.write(planted[0], "data.h5ad")
    return tmp_path / "data.h5ad"


def test_the_command_gives_the_functions_result(quick, source):
    command = "factorize data.h5ad -k 3 -n 200 --seed 0 --alpha 0.02,0.03 --sampler queue -o fit.h5ad"
    assert main(command.split()) == 0
    assert cg.load("fit.h5ad").chi_square == quick(source, alpha=(0.02, 0.03), sampler="queue").chi_square


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("data.h5ad -o fit.h5ad", "-k"),
        ("data.h5ad -k 0 -o fit.h5ad", "n_patterns"),
        ("absent.h5ad -k 2 -o fit.h5ad", "absent.h5ad"),
        ("data.h5ad -k 2 -o data.h5ad", "input"),
        ("data.h5ad -k 2 -o nowhere/fit.h5ad", "nowhere"),
        ("data.h5ad -k 2 -o fit.h5ad --checkpoint data.h5ad", "is an input"),
    ],
)
def test_bad_input_exits_with_a_message_and_changes_nothing(source, capsys, arguments, cause):
    before = source.read_bytes()
    assert main(["factorize", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err
    assert list(source.parent.iterdir()) == [source]
    assert source.read_bytes() == before
