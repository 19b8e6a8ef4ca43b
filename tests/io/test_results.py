import h5py
import numpy as np
import pytest

import cellgaps as cg
from cellgaps.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

FACTORS = ("gene_mean", "gene_sd", "cell_mean", "cell_sd")


@pytest.fixture
def fit(data):
    return cg.factorize(data, n_patterns=2, model="cogaps", n_iterations=20, seed=0, threads=1)


def assert_same_fit(found, fit):
    for field in FACTORS:
        np.testing.assert_array_equal(getattr(found, field), getattr(fit, field))
    assert (list(found.gene_names), list(found.cell_names)) == (list(fit.gene_names), list(fit.cell_names))
    assert (found.pattern_names, found.chi_square) == (fit.pattern_names, fit.chi_square)
    assert found.trace["atoms_genes"].to_list() == fit.trace["atoms_genes"].to_list()


def test_load_checks_the_kind(fit, tmp_path):
    fit.save(path := tmp_path / "fit.h5ad")
    assert_same_fit(cg.load(path, cg.Factorization), fit)
    with pytest.raises(cg.InputError, match="Factorization, not Imputation"):
        cg.load(path, cg.Imputation)


def test_load_refuses_a_newer_format_and_plain_data(fit, data, tmp_path):
    fit.save(path := tmp_path / "fit.h5ad")
    with h5py.File(path, "r+") as file:
        file["uns/cellgaps/format_version"][()] += 1
    with pytest.raises(cg.InputError, match="newer cellgaps"):
        cg.load(path)
    path.unlink()
    cg.write(data, path)
    with pytest.raises(cg.InputError, match="no cellgaps result"):
        cg.load(path)


def test_the_folder_of_r_can_be_written_loaded_and_saved(fit, tmp_path):
    cg.write(fit, tmp_path / "fit")
    assert (tmp_path / "fit/geneNames.csv").read_text() == '"x"\n"CD3E"\n"1-Mar"\n"NA"\n"001"\n'
    assert_same_fit(loaded := cg.load(tmp_path / "fit"), fit)
    loaded.save(tmp_path / "fit.h5ad")
    assert_same_fit(cg.load(tmp_path / "fit.h5ad"), fit)


def test_a_folder_from_a_run_of_r_that_kept_no_history(fit, tmp_path):
    cg.write(fit, tmp_path / "fit")
    for name in ("atomsA", "atomsP", "chisqHistory"):
        (tmp_path / f"fit/{name}.csv").write_text('""\n')
    assert cg.load(tmp_path / "fit").trace.is_empty()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sampleNames", '"x"\n"a"\n', "parts disagree: sampleFactors.csv has 3 rows"),
        ("factorStdDev", '"Pattern_1","Pattern_2"\n1,2\n3,NA\n', r"factorStdDev\.csv: line 3, column 2: 'NA'"),
        ("atomsA", '"x"\n1\n', "equally long"),
    ],
)
def test_faults_of_the_folder_of_r(name, content, message, fit, tmp_path):
    cg.write(fit, tmp_path / "fit")
    (tmp_path / f"fit/{name}.csv").write_text(content)
    with pytest.raises(cg.InputError, match=message):
        cg.load(tmp_path / "fit")


def test_a_folder_with_other_files_is_not_replaced(fit, file, tmp_path):
    notes = file("mine", "fit/notes.txt")
    with pytest.raises(cg.InputError, match="other files"):
        cg.write(fit, tmp_path / "fit")
    assert notes.read_text() == "mine"


def test_the_folder_that_r_wrote(shared, tmp_path):
    fit = cg.load(folder := shared / "reference/cogaps/gist_toCSV")
    assert (fit.gene_mean.shape, fit.cell_sd.shape, fit.chi_square) == ((1363, 3), (9, 3), 4482.84765625)
    assert (fit.gene_names[0], fit.gene_mean[0, 1]) == ("Hs.101174", np.float32(0.56689715385437))
    cg.write(fit, tmp_path / "fit")
    for path in folder.iterdir():
        theirs, ours = path.read_text().splitlines(), (tmp_path / "fit" / path.name).read_text().splitlines()
        assert (ours[0], len(ours)) == (theirs[0], len(theirs))


def test_reading_options_on_the_command_line(file, tmp_path, capsys):
    table = file(";x;y;z\np;1.200;0;2\nq;0;1;3\n")
    command = ["factorize", str(table), "-k", "1", "-n", "4", "--threads", "1", "-o", str(tmp_path / "fit.h5ad")]
    assert main(command) == 2
    assert "--decimal" in capsys.readouterr().err
    assert main([*command, "--decimal", ",", "--genome", "hg19"]) == 2
    assert main([*command, "--decimal", ",", "--cells", "rows"]) == 0
    assert list(cg.load(tmp_path / "fit.h5ad").cell_names) == ["p", "q"]


def test_a_saved_factorization_is_not_taken_for_data(fit, tmp_path):
    fit.save(path := tmp_path / "fit.h5ad")
    with pytest.raises(cg.InputError, match="saved factorization"):
        cg.read(path)


def test_a_fit_may_not_replace_its_checkpoint(data, tmp_path, capsys):
    cg.write(data, counts := str(tmp_path / "counts.h5ad"))
    same = str(tmp_path / "fit.h5ad")
    assert main(["factorize", counts, "-k", "2", "-o", same, "--checkpoint", same]) == 2
    assert "different files" in capsys.readouterr().err
