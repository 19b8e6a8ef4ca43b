import gzip
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import cellgaps as cg

BANNER = "%%MatrixMarket matrix coordinate integer general\n%a comment\n"
ENTRIES = "1 1 1\n3 1 3\n2 2 5\n4 2 12\n1 3 2\n4 3 7\n"
MATRIX = f"{BANNER}4 3 6\n{ENTRIES}"
GENES = "E1\tCD3E\nE2\t1-Mar\nE3\tNA\nE4\t001\n"
V2 = {"matrix.mtx": MATRIX, "genes.tsv": GENES, "barcodes.tsv": "a\nb\nc\n"}
V3 = {
    "matrix.mtx.gz": f"{BANNER}5 3 7\n{ENTRIES}5 3 99\n",
    "features.tsv.gz": GENES.replace("\n", "\tGene Expression\n") + "CD4\tCD4_TotalSeq\tAntibody Capture\n",
    "barcodes.tsv.gz": "a\nb\nc\n",
}


@pytest.fixture
def folder(file, tmp_path):
    def write(parts, prefix=""):
        for name, content in parts.items():
            file(gzip.compress(content.encode()) if name.endswith(".gz") else content, prefix + name)
        return tmp_path

    return write


@pytest.mark.parametrize("prefix", ["", "GSM123_day1_", "hg19/"])
@pytest.mark.parametrize("parts", [V2, V3], ids=["v2", "v3"])
def test_folders(parts, prefix, folder, data, assert_same):
    found = cg.read(folder(parts, prefix))
    assert_same(found, data)
    assert list(found.var["gene_ids"]) == ["E1", "E2", "E3", "E4"]


@pytest.mark.parametrize(
    "change",
    [
        {"barcodes.tsv": '"x"\n"a"\n"b"\n"c"\n'},
        {"barcodes.tsv": "\ufeffa\r\nb\r\nc\r\n\r\n"},
        {"genes.tsv": GENES.replace("\t", ";")},
        {"genes.tsv": GENES.replace("\n", "\tGene Expression\n").replace("Gene E", "GENE\u00a0e", 1)},
        {"genes.tsv": "CD3E\n1-Mar\nNA\n001"},
        {"matrix.mtx": MATRIX.replace("\n", "\r\n")},
        {"matrix.mtx": f"{BANNER}4 3 6\n" + ENTRIES.replace(" ", "\t ") + "\n\n"},
        {"matrix.mtx": MATRIX.replace("4 2 12", "4e+00 2 1.2e1")},
        {"matrix.mtx": f"{BANNER}3 4 6\n1 1 1\n1 3 3\n2 2 5\n2 4 12\n3 1 2\n3 4 7\n"},
    ],
)
def test_variations_of_a_folder(change, folder, data, assert_same):
    assert_same(cg.read(folder(V2 | change)), data)


def test_other_features_are_left_out_aloud_unless_asked_for(folder, caplog):
    path = folder(V3)
    cg.read(path)
    assert "left out 1 Antibody Capture rows" in caplog.text
    assert cg.read(path, feature_type="all").shape == (3, 5)
    assert cg.read(path, feature_type="Antibody Capture").X.toarray().tolist() == [[0], [0], [99]]
    with pytest.raises(cg.InputError, match="no 'Peaks' rows"):
        cg.read(path, feature_type="Peaks")


def test_several_samples_must_be_chosen_from(folder, data, assert_same):
    folder(V2, "GSM1_")
    path = folder(V3, "GSM2_")
    with pytest.raises(cg.InputError, match=r"GSM1_matrix.*GSM2_matrix"):
        cg.read(path)
    assert_same(cg.read(path / "GSM2_matrix.mtx.gz"), data)


def test_genomes_in_one_matrix_must_be_chosen_from(folder):
    genes = "hg19_ENSG01\tA\nhg19_ENSG02\tB\nhg19_ENSG03\tC\nmm10_ENSMUSG01\tD\n"
    path = folder(V2 | {"genes.tsv": genes})
    with pytest.raises(cg.InputError, match="'hg19', 'mm10'"):
        cg.read(path)
    assert list(cg.read(path, genome="mm10").var_names) == ["D"]
    assert cg.read(path, genome="all").n_vars == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"barcodes.tsv": "a\nb\n"}, r"parts disagree.*barcodes\.tsv lists 2"),
        ({"matrix.mtx": MATRIX.removesuffix("4 3 7\n")}, "cut off: line 3 claims 6 entries, and there are 5"),
        ({"genes.tsv": GENES.replace("\n", "\tGene Expression\n", 3)}, "no type for '001'"),
        ({"matrix.mtx": MATRIX + "2 3 1\n"}, "more than the 6 entries"),
        ({"matrix.mtx": MATRIX.replace("2 2 5", "2 2 5,5")}, "line 6, column 3: '5,5'"),
        ({"matrix.mtx": MATRIX.replace("2 2 5", "0 2 5")}, "line 6, column 1: '0' is not a row from 1 to 4"),
        ({"matrix.mtx": MATRIX.replace("2 2 5", "2 2.5 5")}, "line 6, column 2"),
        ({"matrix.mtx": MATRIX.replace("2 2 5", "2 2")}, "line 6 has 2 fields"),
        ({"matrix.mtx": MATRIX.replace("2 2 5", "2 2 5 1")}, "line 6 has 4 fields"),
        ({"matrix.mtx": MATRIX.replace("integer", "complex")}, "must be real numbers"),
        ({"matrix.mtx": MATRIX.replace("general", "symmetric")}, "must be square"),
        ({"matrix.mtx": ENTRIES}, "line 1 must be a banner"),
        ({"matrix.mtx": f"{BANNER}4 {10**12} 0\n"}, "past the limit"),
    ],
)
def test_faults_of_a_folder(change, message, folder):
    with pytest.raises(cg.InputError, match=message):
        cg.read(folder(V2 | change))


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
@pytest.mark.parametrize("form", [np.asarray, sp.coo_matrix])
def test_matrix_market_as_scipy_writes_it(form, symmetry, tmp_path):
    values = np.array([[1, 0, 2.5], [0, 3, 4], [2.5 if symmetry == "symmetric" else 9, 4, 0]])
    scipy.io.mmwrite(tmp_path / "a.mtx", form(values), symmetry=symmetry)
    np.testing.assert_array_equal(cg.read(tmp_path / "a.mtx", cells="columns").X.toarray(), values.T)
    np.testing.assert_array_equal(cg.read(tmp_path / "a.mtx", cells="rows").X.toarray(), values)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory with RLIMIT_DATA")
def test_a_huge_claim_is_refused_under_a_memory_cap(file):
    path = file(f"{BANNER}1000000 1000000 {10**12}\n1 1 1\n", "a.mtx")
    command = 'ulimit -d 2000000; exec "$0" -m cellgaps impute "$1" -o "$1.h5ad"'
    run = subprocess.run(["sh", "-c", command, sys.executable, path], capture_output=True, text=True)
    assert run.returncode == 2
    assert "claims 1,000,000,000,000 entries" in run.stderr
    assert "Traceback" not in run.stderr


def write_group(group, data, names):
    for key in ("data", "indices", "indptr"):
        group[key] = getattr(data.X, key).astype(np.int32)
    group["shape"] = data.shape[::-1]
    for key, texts in (names | {"barcodes": data.obs_names}).items():
        group[key] = np.array(list(texts), "S")


def test_h5_v2_with_two_genomes(tmp_path, data, assert_same):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        write_group(file.create_group("hg19"), data, {"genes": "WXYZ", "gene_names": data.var_names})
        write_group(file.create_group("mm10"), data[:, :1].copy(), {"genes": "V", "gene_names": ["Cd3e"]})
    assert_same(cg.read(path, genome="hg19"), data)
    with pytest.raises(cg.InputError, match="'hg19', 'mm10'"):
        cg.read(path)


def test_h5_v3(tmp_path, data, assert_same):
    types = ["Gene Expression"] * 3 + ["Antibody Capture"]
    features = {"id": "WXYZ", "name": data.var_names, "feature_type": types, "genome": ["hg19"] * 3 + [""]}
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        write_group(file.create_group("matrix"), data, {f"features/{key}": texts for key, texts in features.items()})
    assert_same(cg.read(path), data[:, :3])
    assert_same(cg.read(path, feature_type="all"), data)
