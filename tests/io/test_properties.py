import multiprocessing
import sys
import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import cellgaps as cg

TABLES = ["a.csv", "a.tsv", "a.csv.gz", "a.parquet"]
FORMATS = [*TABLES, "a.mtx", "matrix.mtx.gz", "a.h5ad", "a.zarr"]

TRICKY = ["1-Mar", "NA", "001", "1e5", "7", "nan", "=A1", "-", "'+x", "#N/A", "a,b", 'say "x"', "x;y", "a b", "a\tb"]
# A reader of other people's tables would take these for annotations, totals, or the names of the other side.
MISLEADING = ["cell", "gene", "x", "0", "Length", "batch", "patient", "Total", "__no_feature", "NegPrb1", "fov"]
MISLEADING += ["ACTB", "RPL10", "CD3E", "ENSG00000000003", "AAACCTGAGCAA-1", "cell1", "gene1"]
names = st.sampled_from(TRICKY + MISLEADING) | st.text("abXY019 \\,;\"'#=.-_é林", min_size=1, max_size=6).map(
    str.strip
).filter(bool)
values = st.just(0) | st.integers(1, 2**24) | st.floats(0, 2.0**127, width=32)


@st.composite
def datasets(draw):
    cells, genes = (draw(st.lists(names, min_size=1, max_size=5, unique=True)) for _ in range(2))
    matrix = sp.csr_matrix(draw(arrays(np.float32, (len(cells), len(genes)), elements=values)))
    return anndata.AnnData(matrix, obs=pd.DataFrame(index=cells), var=pd.DataFrame(index=genes))


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=25)
@given(stored=datasets(), cells=st.sampled_from([None, "rows"]))
def test_what_is_written_reads_back(name, assert_same, stored, cells):
    with tempfile.TemporaryDirectory() as folder:
        cg.write(stored, Path(folder, name), cells=cells if name in TABLES else None)
        assert_same(cg.read(Path(folder, name)), stored)


def damaged(content, rng):
    start = rng.integers(len(content))
    stop = start + rng.integers(1, 9)
    return rng.choice(
        np.array(
            [
                content[:start],
                content[:start] + content[stop:],
                content[:start] + rng.bytes(stop - start) + content[stop:],
                content[:start] + bytes([rng.choice(list(b'\n\t ,;"#%-.ex'))]) + content[start:],
            ],
            object,
        )
    )


@pytest.mark.parametrize("name", FORMATS)
def test_damage_gives_an_input_error_and_nothing_else(name, data, tmp_path, assert_same):
    """Not all damage can be seen: a changed digit is still a number. In gzipped data, all of it can."""
    cg.write(data, tmp_path / name)
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    rng, refusals = np.random.default_rng(0), []
    for _ in range(30):
        victim = files[rng.integers(len(files))]
        content = victim.read_bytes()
        victim.write_bytes(damaged(content, rng))
        try:
            found = cg.read(tmp_path / name)
        except cg.InputError as error:
            refusals.append(str(error))
        else:
            if name.endswith(".gz"):
                assert_same(found, data)
        victim.write_bytes(content)
    assert refusals
    assert all(message.startswith(str(tmp_path)) for message in refusals)
    if name.endswith((".csv", ".tsv", ".mtx", ".gz")):  # our own readers always know the cause
        assert not [message for message in refusals if "not in the format that its name says" in message]


@pytest.mark.parametrize("style", ["%g", "%.1f", "%.6f", "%.3e"])
@given(
    counts=arrays(np.int64, st.tuples(st.integers(1, 6), st.integers(1, 6)), elements=st.sampled_from([0, 0, 10, 3]))
)
def test_zeros_in_any_spelling_and_place(style, counts):
    lines = [f"g{number}," + ",".join(style % count for count in row) for number, row in enumerate(counts)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.csv").write_text("\n".join(lines))
        matrix = cg.read(Path(folder, "a.csv"), cells="columns").X
    np.testing.assert_array_equal(matrix.toarray().T, counts)
    assert matrix.nnz == np.count_nonzero(counts)


def read_in_child(path, results):
    try:
        results.put(cg.read(path).X.toarray())
    except Exception as error:
        results.put(error)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ["a.csv", "a.mtx", "a.parquet"])
def test_a_forked_child_reads_or_names_the_spawn_method(name, data, tmp_path):
    cg.write(data, tmp_path / name)
    cg.read(tmp_path / name)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=read_in_child, args=(tmp_path / name, results), daemon=True).start()
    found = results.get(timeout=120)
    if name == "a.parquet":
        assert isinstance(found, RuntimeError)
        assert "spawn" in str(found)
    else:
        np.testing.assert_array_equal(found, data.X.toarray())
