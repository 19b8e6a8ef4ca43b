"""Starting up loads nothing heavy. Each test has a fresh interpreter, since this one has loaded everything."""

import subprocess
import sys

import pytest

OPTIONAL = {"matplotlib", "dask", "distributed", "sklearn", "scanpy"}
HEAVY = OPTIONAL | {"anndata", "h5py", "numpy", "pandas", "polars", "scipy"}


def loaded_by(code):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = subprocess.run([sys.executable, "-c", f"{listing}\n{code}"], capture_output=True, text=True, check=True)
    packages = {name.partition(".")[0] for name in done.stderr.split()}
    assert "cellgaps" in packages
    return packages


def test_the_import_loads_nothing_heavy():
    assert loaded_by("import cellgaps; cellgaps.plot, cellgaps.metrics") & HEAVY == set()


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["factorize", "--help"]], ids=" ".join)
def test_help_loads_nothing_heavy(arguments):
    code = f"import runpy; sys.argv[1:] = {arguments}; runpy.run_module('cellgaps', run_name='__main__')"
    assert loaded_by(code) & HEAVY == set()


def test_the_two_jobs_load_no_optional_library():
    code = (
        "import cellgaps as cg; data = cg.simulate(40, 60, seed=0)\n"
        "cg.impute(data); cg.factorize(data, 2, n_iterations=20)"
    )
    assert loaded_by(code) & OPTIONAL <= {"dask"}  # anndata 0.12 loads it wherever it is installed


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.csv", None, "no such file"),
        ("a.qs", "x", "saveRDS"),
        ("a.h5ad", "<html>", "not an HDF5 file"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n1000000 1000000 1000000000000\n", "claims"),
    ],
)
def test_a_file_that_is_plainly_bad_is_refused_before_the_libraries_load(name, content, cause, tmp_path):
    if content:
        (tmp_path / name).write_text(content)
    code = f"""if True:
        import contextlib, io
        from cellgaps.cli import main
        sys.argv[1:] = ["impute", {str(tmp_path / name)!r}, "-o", {str(tmp_path / "out.h5ad")!r}]
        with contextlib.redirect_stderr(io.StringIO()) as message:
            assert main() == 2 and {cause!r} in message.getvalue()"""
    assert loaded_by(code) & HEAVY <= {"h5py", "numpy"}
