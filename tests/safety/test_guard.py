"""An output replaces only an older output of its kind, and harms nothing that the call read."""

from pathlib import Path

import anndata
import pandas as pd
import polars as pl
import pytest

import cellgaps as cg
from cellgaps.cli import main

TABLE = pl.DataFrame({"gene": ["a"], "score": [1.0]})


@pytest.fixture
def inputs(counts):
    """The tables start as our own do, so that only their having been read can protect them."""
    Path("tenx").mkdir()
    for name in ("in.h5ad", "in.csv", "in.zarr", "tenx/matrix.mtx"):
        cg.write(counts, name)
    pd.DataFrame({"batch": ["a", "b"] * 60}, counts.obs_names.rename("cell")).to_csv("batches.csv")
    Path("genes.csv").write_text("gene\n" + "\n".join(counts.var_names[:9]))


HARMS = {
    "batches": lambda: cg.impute_to_file("in.h5ad", "batches.csv", batch_key="batches.csv"),
    "batches, later": lambda: cg.impute("in.h5ad", batch_key="batches.csv").save("batches.csv"),
    "genes": lambda: cg.impute_to_file("in.h5ad", "genes.csv", genes="genes.csv"),
    "read": lambda: cg.impute_to_file(cg.read("in.csv"), "in.csv"),
    "read, subset": lambda: cg.impute(cg.read("in.csv")[:90].copy()).save("in.csv"),
    "read, written": lambda: cg.write(cg.read("in.h5ad")[:10], "in.h5ad"),
    "read, inside": lambda: cg.factorize(cg.read("in.zarr"), 3, seed=0).save("in.zarr/fit.h5ad"),
    "backed": lambda: cg.write(anndata.read_h5ad("in.h5ad", backed="r"), "in.h5ad"),
    "inside a folder": lambda: cg.impute_to_file("tenx", "tenx/imputed.mtx"),
    "hidden matrix": lambda: cg.impute_to_file("tenx/matrix.mtx", "tenx/matrix.mtx.gz"),
    "hidden names": lambda: cg.impute_to_file("tenx/matrix.mtx", "tenx/barcodes.tsv.gz"),
    "checkpoint inside": lambda: cg.factorize("in.zarr", 3, checkpoint="in.zarr/run"),
    "checkpoint as output": lambda: cg.impute_to_file("in.h5ad", "out.h5ad", checkpoint="out.h5ad"),
}


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_what_a_call_reads_is_safe(inputs, files, harm):
    before = files()
    with pytest.raises(cg.InputError, match="must be different files"):
        harm()
    assert files() == before


@pytest.mark.parametrize(
    "words",
    [
        "impute in.h5ad -o batches.csv --batch-key batches.csv:batch",
        "impute in.h5ad -o genes.csv --genes genes.csv",
        "factorize in.h5ad -k 3 -o fit.h5ad --mask-var genes.csv --checkpoint genes.csv",
        "factorize tenx -k 3 -o tenx/fit.h5ad",
    ],
)
def test_the_commands_have_the_same_guard(inputs, files, words, capsys):
    before = files()
    assert main(words.split()) == 2
    assert "must be different files" in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr", ".csv", ".tsv.gz", ".parquet", ".mtx"])
def test_an_older_output_is_replaced_even_once_it_has_been_read(counts, imputed, suffix):
    cg.impute(counts[:60], seed=0).save(f"out{suffix}")
    cg.read(f"out{suffix}")
    imputed.save(f"out{suffix}")
    assert (imputed.matrix != cg.read(f"out{suffix}").X).nnz == 0


def test_one_kind_of_output_does_not_replace_another(counts, imputed, fit, files):
    writers = {
        "fit.h5ad": fit.save,
        "imputed.h5ad": imputed.save,
        "simulated.h5ad": lambda path: cg.simulate_to_file(path, 20, 30),
    }
    for name, write in writers.items():
        write(name)
    annotated = counts.copy()
    del annotated.uns["simulation"]
    cg.impute(annotated, key_added="imputation", seed=0)
    cg.write(annotated, "mine.h5ad")
    before = files()
    for own, write in writers.items():
        for other in before.keys() - {own}:
            with pytest.raises(cg.InputError, match="not an older"):
                write(other)
    with pytest.raises(cg.InputError, match="not an older"):
        cg.write(counts, "fit.h5ad")
    assert files() == before


def test_other_things_are_not_replaced(counts, imputed, fit, files):
    imputed.save("spatial.zarr")
    Path("spatial.zarr/images").mkdir()
    for name in ("notes.csv", "notes.html", "notes.h5ad", "barcodes.tsv", "old_matrix.mtx"):
        Path(name).write_text("sample,date\n")
    before = files()
    for name in ("spatial.zarr", "notes.csv", "notes.h5ad", "matrix.mtx", "old_matrix.mtx.gz"):
        with pytest.raises(cg.InputError, match=r"exists, and is|another matrix"):
            imputed.save(name)
    for write in (lambda: cg.write_table(TABLE, "notes.csv"), lambda: fit.report("notes.html")):
        with pytest.raises(cg.InputError, match="not an older"):
            write()
    assert files() == before


def test_tables_and_reports_replace_their_older_selves(fit):
    for _ in range(2):
        cg.write_table(TABLE, "a.tsv")
        cg.write_table(TABLE, "a.parquet")
        fit.report("a.html")
    assert pl.read_parquet("a.parquet").equals(TABLE)


def test_the_note_of_what_was_read_is_not_saved(inputs):
    cg.impute(cg.read("in.csv"), seed=0).save("out.h5ad")
    assert set(anndata.read_h5ad("out.h5ad").uns) == {"cellgaps", "imputation"}


def test_key_added_on_a_backed_view_is_refused_before_the_work(inputs):
    view = anndata.read_h5ad("in.h5ad", backed="r")[:80]
    for job in (cg.impute, lambda data, **options: cg.factorize(data, 3, **options)):
        with pytest.raises(cg.InputError, match="view of a backed"):
            job(view, key_added="result", checkpoint="run")
    assert not Path("run").exists()
