"""Files laid out as the common pipelines write them, filled with made-up counts."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

import cellgaps as cg

# A square matrix, so that its size cannot tell which way it lies.
VALUES = np.random.default_rng(0).poisson(1, (6, 6))
CELLS, GENES, IDS = ([f"{kind}{n}" for n in range(6)] for kind in ("k", "Zq", "E"))
PAIRS = [f"{id_}\t{gene}" for id_, gene in zip(IDS, GENES, strict=True)]
PARSE = {
    "all_genes.csv": ["gene_id,gene_name,genome", *(pair.replace("\t", ",") + ",hg38" for pair in PAIRS)],
    "cell_metadata.csv": ["bc_wells,sample,gene_count", *(f"{cell},s1,7" for cell in CELLS)],
}
KB = {"cells_x_genes.barcodes.txt": CELLS, "cells_x_genes.genes.txt": IDS, "cells_x_genes.genes.names.txt": GENES}
FOLDERS = {
    "count_matrix.mtx": (VALUES, PARSE),
    "GSM1_DGE.mtx": (VALUES, {f"GSM1_{name}": lines for name, lines in PARSE.items()}),
    "quants_mat.mtx": (VALUES, {"quants_mat_rows.txt": CELLS, "quants_mat_cols.txt": GENES}),
    "cells_x_genes.mtx": (VALUES, KB),
    "cells_x_genes.total.mtx": (VALUES, KB),
    "spliced.mtx": (VALUES, {"spliced.barcodes.txt": CELLS, "spliced.genes.txt": GENES}),
    "matrix.abundance.gene.mtx": (VALUES, {"matrix.cells": CELLS, "genes.txt": GENES}),
    "UniqueAndMult-EM.mtx": (VALUES.T, {"barcodes.tsv": CELLS, "features.tsv": PAIRS}),
    "E-1.counts.mtx": (VALUES.T, {"E-1.counts.mtx_cols": CELLS, "E-1.counts.mtx_rows": PAIRS}),
    "E-2.aggregated_filtered_counts.mtx": (
        VALUES.T,
        {
            "E-2.aggregated_filtered_counts.mtx_cols": CELLS,
            "E-2.aggregated_filtered_counts.mtx_rows": [f"{gene}\t{gene}" for gene in GENES],
        },
    ),
    "matrix_day1.mtx": (VALUES.T, {"barcodes_day1.tsv": CELLS, "genes_day1.tsv": PAIRS}),
}


@pytest.fixture
def folder(file, tmp_path):
    def write(name, values, lists):
        scipy.io.mmwrite(tmp_path / name, sp.coo_matrix(values), symmetry="general")
        for list_name, lines in lists.items():
            file("\n".join(lines) + "\n", list_name)
        return tmp_path

    return write


def assert_right(found, cells=CELLS, genes=GENES):
    assert (list(found.obs_names), list(found.var_names)) == (cells, genes)
    np.testing.assert_array_equal(found.X.toarray(), VALUES[: len(cells)])


@pytest.mark.parametrize("name", FOLDERS)
def test_folders(name, folder):
    path = folder(name, *FOLDERS[name])
    assert_right(cg.read(path))
    assert_right(cg.read(path / name))


def test_parse_keeps_its_metadata_and_misses_no_line(folder):
    found = cg.read(folder("DGE.mtx", VALUES, PARSE))
    assert (found.obs.iloc[0].to_dict(), list(found.var["gene_ids"])) == ({"sample": "s1", "gene_count": 7}, IDS)
    with pytest.raises(cg.InputError, match="parts disagree"):
        cg.read(folder("DGE.mtx", VALUES, PARSE | {"all_genes.csv": PARSE["all_genes.csv"][:-1]}))


def test_the_three_counts_of_alevin_fry_add_up_to_one_gene(folder):
    genes = [gene + ending for ending in ("", "-U", "-A") for gene in GENES]
    lists = {"quants_mat_rows.txt": CELLS, "quants_mat_cols.txt": genes}
    path = folder("quants_mat.mtx", np.hstack([VALUES, 2 * VALUES, 4 * VALUES]), lists)
    np.testing.assert_array_equal(cg.read(path).X.toarray(), 7 * VALUES)
    assert_right(cg.read(path, layer="spliced"))


def test_lists_saved_by_pandas_tell_by_their_lengths(folder):
    genes = pd.DataFrame({"n_cells": 3}, GENES).to_csv().splitlines()
    lists = {"cells.csv": pd.Series(CELLS[:4]).to_csv().splitlines(), "genes.csv": genes}
    assert_right(cg.read(folder("a.mtx", VALUES[:4], lists)), CELLS[:4])
    path = folder("a.mtx", VALUES, {"cells.csv": CELLS})
    with pytest.raises(cg.InputError, match="cells='rows'"):
        cg.read(path)
    assert_right(cg.read(path, cells="rows"))


@pytest.mark.parametrize("target", ["", "a.mtx"])
def test_unknown_lists_of_names_are_not_passed_over(target, folder):
    path = folder("a.mtx", VALUES, {"down.lst": CELLS, "across.lst": GENES})
    with pytest.raises(cg.InputError, match=r"'across\.lst', 'down\.lst' may hold its names"):
        cg.read(path / target, cells="rows")


def test_a_file_of_labels_is_no_list_of_names(folder):
    path = folder("a.mtx", VALUES, {"labels.txt": list("TTBBTB")})
    np.testing.assert_array_equal(cg.read(path / "a.mtx", cells="rows").X.toarray(), VALUES)


def test_cosmx(file):
    table = pd.DataFrame(np.vstack([VALUES, np.full(6, 99)]), columns=GENES).assign(NegPrb3=1, SystemControl7=0)
    place = pd.DataFrame({"fov": [1, 1, 1, 2, 2, 2, 2], "cell_ID": [1, 2, 3, 1, 2, 3, 0]})
    path = file(place.join(table).to_csv(index=False))
    assert_right(cg.read(path), ["1_1", "2_1", "3_1", "1_2", "2_2", "3_2"])
    assert list(cg.read(path).obs["fov"]) == [1, 1, 1, 2, 2, 2]
    assert cg.read(path, feature_type="all").n_vars == 8
    assert list(cg.read(file("FOV;Cell_ID;X;Y\n1;1;0;2\n2;1;1;0\n")).obs_names) == ["1_1", "1_2"]


RHAPSODY = "####################\n## BD Rhapsody Pipeline Version 1.9\n####################\n"
INDICES = ["7930", "11", "884201", "52", "640", "3"]


def test_rhapsody(file):
    table = pd.DataFrame(VALUES, pd.Index(INDICES, name="Cell_Index"), GENES)
    table.insert(0, "CD4|CD4|AHS0032|pAbO", 500)
    assert_right(cg.read(file(RHAPSODY + table.to_csv())), INDICES)


def test_the_long_table_of_rhapsody(file):
    lines = ["Cell_Index\tBioproduct\tRSEC_Reads\tRaw_Molecules\tRSEC_Adjusted_Molecules"]
    lines += [f"{INDICES[cell]}\t{GENES[gene]}\t90\t9\t{count}" for (cell, gene), count in np.ndenumerate(VALUES)]
    assert_right(cg.read(file(RHAPSODY + "\n".join(lines), "Expression_Data.st")), INDICES)


@pytest.mark.parametrize("n_cells", [1, 6])
@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize("attributes", [[], ["symbol"], ["", "2"], ["symbol", "protein_coding", "1"]])
def test_htseq(attributes, has_header, n_cells, file):
    cells = [f"{cell}.bam" for cell in CELLS[:n_cells]] if has_header else list(map(str, range(n_cells)))
    rows = [[""] * (1 + len(attributes)) + cells] if has_header else []
    rows += [[gene, *attributes, *map(str, VALUES[:n_cells, at])] for at, gene in enumerate(GENES)]
    rows += [[tally, *[""] * len(attributes), *["70"] * n_cells] for tally in ("__no_feature", "__not_aligned")]
    assert_right(cg.read(file("".join("\t".join(row) + "\n" for row in rows))), cells)


def test_featurecounts_with_extra_attributes(file):
    cells = [f"out/{cell}.bam" for cell in CELLS]
    notes = {"Chr": 1, "Start": 5, "End": 9, "Strand": "+", "Length": 5, "gene_name": "x", "level": 2}
    table = pd.DataFrame(notes, pd.Index(GENES, name="Geneid")).join(pd.DataFrame(VALUES.T, GENES, cells))
    assert_right(
        cg.read(file('# Program:featureCounts v2.0.1; Command:"featureCounts"\n' + table.to_csv(sep="\t"))), cells
    )


@pytest.mark.parametrize(
    ("names", "more"),
    [
        ("gene_id\ttranscript_id(s)", ""),
        ("transcript_id\tgene_id", "\tIsoPct"),
        ("gene_id\ttranscript_id(s)", "\tposterior_mean_count\tposterior_standard_deviation_of_count\tpme_TPM"),
    ],
)
def test_rsem(names, more, file):
    lines = [f"{names}\tlength\teffective_length\texpected_count\tTPM\tFPKM{more}"]
    rest = "\t7.00" * more.count("\t")
    lines += [f"{gene}\tt{n // 2},u\t900.50\t751.25\t{n}.50\t2.47\t2.29{rest}" for n, gene in enumerate(GENES)]
    found = cg.read(file("\n".join(lines), "s1.genes.results"))
    assert (list(found.var_names), found.X.toarray().tolist()) == (GENES, [[0.5, 1.5, 2.5, 3.5, 4.5, 5.5]])


def test_the_measures_of_one_sample_are_not_cells(file):
    salmon = "Name\tLength\tEffectiveLength\tTPM\tNumReads\nENST00000456328\t1657\t1408.5\t0.25\t3.5\n"
    assert cg.read(file(salmon)).X.toarray().tolist() == [[3.5]]
    with pytest.raises(cg.InputError, match="ReadsPerGene"):
        cg.read(file("N_unmapped\t9\t9\t9\nN_noFeature\t5\t20\t6\nX\t7\t0\t7\n"))
