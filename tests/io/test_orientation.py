"""Which way a table lies, and which of its numbers are expression."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

import cellgaps as cg
from cellgaps.io.inputs import as_expression
from cellgaps.io.tables.sampling import lacks_sampling_noise

VALUES = np.random.default_rng(0).poisson(0.5, (24, 30))
CELLS, GENES = [f"k{n}" for n in range(24)], [f"Zq{n}" for n in range(30)]


def read_both_ways(table, file, **options):
    return [cg.read(file(frame.to_csv()), **options) for frame in (table, table.T)]


@pytest.mark.parametrize(
    ("cells", "genes"),
    [
        ([f"AAACCTGAG{a}{b}T-1" for a in "ACGT" for b in ("AA", "AC", "AG", "AT", "CA", "CC")], GENES),
        ([f"SRR12750{n:02}" for n in range(24)], GENES),
        ([f"plate1_{row}{column:02}" for row in "ABC" for column in range(1, 9)], GENES),
        ([f"Cell_{n}" for n in range(24)], GENES),
        (CELLS, [f"ENSMUSG{n:011}.2" for n in range(30)]),
        (CELLS, [f"YAL{n:03}W" for n in range(30)]),
        (CELLS, ["Col1a1", "Slc17a7", "Sox2", *GENES[3:]]),
        (["CD4", "CD8", "CD14", "CD19", *CELLS[4:]], ["KRT18", "MS4A1", "ZNF334", *GENES[3:]]),
    ],
)
def test_names_tell_which_way_a_table_lies(cells, genes, file):
    for found in read_both_ways(pd.DataFrame(VALUES, cells, genes), file):
        assert (list(found.obs_names), list(found.var_names)) == (cells, genes)
        np.testing.assert_array_equal(found.X.toarray(), VALUES)


@pytest.mark.parametrize("options", [{}, {"header": False}, {"header": False, "index": False}])
def test_a_table_without_evidence_asks_for_cells(options, file):
    path = file(pd.DataFrame(VALUES, CELLS, GENES).to_csv(**options))
    with pytest.raises(cg.InputError, match=r"its 24 rows or its 30 columns.*cells='rows'"):
        cg.read(path)
    np.testing.assert_array_equal(cg.read(path, cells="rows").X.toarray(), VALUES)
    np.testing.assert_array_equal(cg.read(path, cells="columns").X.toarray(), VALUES.T)


def test_a_nameless_matrix_asks_for_cells_unless_it_is_plainly_bulk(tmp_path):
    scipy.io.mmwrite(path := tmp_path / "a.mtx", sp.coo_matrix(np.tile(VALUES[:, :8], (50, 1))))
    with pytest.raises(cg.InputError, match="--cells"):
        cg.read(path)
    scipy.io.mmwrite(path, sp.coo_matrix(np.tile(VALUES[:, :8] + 1, (50, 1))))
    assert cg.read(path).shape == (8, 1200)


def test_names_outweigh_a_corner_that_describes_the_header(file):
    table = pd.DataFrame(VALUES.T, ["ACTB", "RPL10", "B2M", *GENES[3:]], CELLS)
    assert cg.read(file(table.to_csv(index_label="Cell"))).shape == (24, 30)


def test_cells_means_the_first_column_of_a_long_table(file):
    path = file("barcode,feature,n\na,X,1\nb,X,5\nc,Y,3\n")
    assert cg.read(path).shape == cg.read(path, cells="rows").shape == (3, 2)


NOTES = {
    "patient": np.repeat([53, 72, 94], 8),
    "malignant(1=no,2=yes)": np.arange(24) % 3,
    "hospital": np.arange(24) % 2 + 1,
    "RNA_snn_res.0.8": np.arange(24) % 5,
    "percent.ribo": np.linspace(0, 1, 24).round(4),
}


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("values", [VALUES, np.log1p(VALUES * 1.3).round(4)], ids=["counts", "logs"])
def test_numbers_that_annotate_cells_do_not_become_genes(values, first, file):
    cells = [f"cell{n}" for n in range(24)]
    parts = [pd.DataFrame(NOTES, cells), pd.DataFrame(values, cells, GENES)]
    table = pd.concat(parts if first else parts[::-1], axis=1)
    for found in read_both_ways(table, file):
        assert list(found.var_names) == GENES
        np.testing.assert_allclose(found.X.toarray(), values, rtol=1e-6)
        np.testing.assert_allclose(found.obs[list(NOTES)], parts[0], rtol=1e-6)
    assert list(as_expression(table).gene_names) == GENES


def test_whole_numbers_above_logarithms_are_annotations_under_any_name(file, tmp_path):
    table = pd.DataFrame(np.log1p(VALUES * 1.3).round(4), [f"cell{n}" for n in range(24)], GENES)
    table = pd.concat([table.add_suffix("a"), table.add_suffix("b"), table.add_suffix("c"), table], axis=1)
    table.insert(0, "PID", np.arange(24) // 8 + 53)
    assert all(list(found.obs) == ["PID"] for found in read_both_ways(table, file))
    cg.write(anndata.AnnData(table.astype(float)), tmp_path / "a.csv")  # but an AnnData has said that it is a gene
    assert list(cg.read(tmp_path / "a.csv").var_names) == list(table)


SYMBOLS = [f"{a}{b}{c}{n}" for a in "ABCDE" for b in "KLMN" for c in "PQRST" for n in (1, 2)]


def counted_table(n_cells):
    rng = np.random.default_rng(1)
    means = rng.lognormal(-0.5, 1.5, len(SYMBOLS)) * rng.lognormal(0, 0.4, (n_cells, 1))
    return pd.DataFrame(rng.poisson(means), [f"cell{n}" for n in range(n_cells)], SYMBOLS)


@pytest.mark.parametrize("place", [0, len(SYMBOLS)])
@pytest.mark.parametrize(
    "numbers",
    [
        np.repeat([0, 1, 2], 10),
        np.repeat([53, 72, 94], 10),
        np.arange(30) + 1,
        np.random.default_rng(0).choice([0, 6, 24], 60),
        np.random.default_rng(0).integers(0, 2, 200),
        np.random.default_rng(0).integers(0, 8, 600),
    ],
    ids=["sorted", "patients", "numbering", "hours", "flag", "clusters"],
)
def test_labels_among_counts_are_told_by_their_values(numbers, place, file):
    table = counted_table(len(numbers))
    table.insert(place, "HTO1", numbers)
    for found in read_both_ways(table, file):
        assert list(found.var_names) == SYMBOLS
        np.testing.assert_array_equal(found.obs["HTO1"], numbers)


def test_the_counts_of_no_gene_pass_for_labels():
    rng = np.random.default_rng(0)
    for n_cells in 30, 300, 3000:
        for mean in np.geomspace(0.003, 3000, 100):
            only_in_a_sorted_type = np.arange(n_cells) < n_cells * rng.choice([0.1, 0.5, 1])
            assert not lacks_sampling_noise(rng.poisson(mean * only_in_a_sorted_type))


def test_genes_at_the_edge_stay_where_all_values_are_capped(file):
    table = counted_table(600).clip(upper=1)
    table[SYMBOLS[0]] = np.arange(600) % 2
    assert cg.read(file(table.to_csv())).n_vars == len(SYMBOLS)


def test_annotations_between_genes_and_between_columns_of_text(file):
    table = pd.DataFrame(VALUES, pd.Index(CELLS, name="cell"), GENES)
    table.insert(7, "nCount_RNA", VALUES.sum(1))
    table.insert(0, "subset", "CD4 T")
    table.insert(0, "age", 40)
    found = cg.read(file(table.to_csv()))
    assert (list(found.var_names), sorted(found.obs)) == (GENES, ["age", "nCount_RNA", "subset"])


def test_numbers_that_annotate_genes_do_not_become_cells(file):
    table = pd.DataFrame(VALUES.T, pd.Index(GENES, name="gene"), CELLS).assign(exonic_length=900, GC_content=0.4375)
    found = cg.read(file(table.to_csv()))
    assert (list(found.obs_names), list(found.var)) == (CELLS, ["exonic_length", "GC_content"])


@pytest.mark.parametrize(
    "genes",
    [
        ["tdTomato", *GENES[1:-1], "mCherry"],
        [f"Cluster-{n}.0" for n in range(30)],
        ["age-1", *(f"unc-{n}" for n in range(28)), "sex-1"],
        ["SET", *GENES[1:-1], "MAX"],
    ],
)
def test_genes_with_odd_names_stay_genes(genes, file):
    table = pd.DataFrame(VALUES, [f"cell{n}" for n in range(24)], genes)
    assert all(list(found.var_names) == genes for found in read_both_ways(table, file))


def test_cells_may_be_named_after_what_sounds_like_an_annotation(file):
    assert cg.read(file("gene,full_length_1,GC_1,b,GC\nX,1,2,3,4\nY,0,1,0,0\n")).n_obs == 4


def test_samples_may_be_named_after_tumours_and_patients(file):
    assert list(cg.read(file("gene,Tumor,Normal,Patient 3\nX,1,2,3\nY,0,1,0\n")).obs_names) == [
        "Tumor",
        "Normal",
        "Patient 3",
    ]
