"""A whole analysis with no Python written, as the manual and the example workflow give it."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import cellgaps as cg
from cellgaps.cli import build_parser, main
from lab.recipes import ENVIRONMENT, ROOT, recipes, run_commands


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Three 10x folders with the same barcodes, of which the last repeats the cells of the first."""
    monkeypatch.chdir(tmp_path)
    data = cg.simulate(200, 200, n_patterns=3, seed=0)
    for name, cells in {"donor1": data[:100], "donor2": data[100:], "donor3": data[:100]}.items():
        (tmp_path / name).mkdir()
        sample = cells.copy()
        sample.obs_names = data.obs_names[:100]
        cg.write(sample, f"{name}/matrix.mtx.gz")


def check_projection(projected, tables):
    weights = pd.read_csv(f"{tables}/cell_weights.csv", index_col=0)
    assert pd.read_csv(f"{tables}/cells.csv")["sample"].tolist() == ["donor1"] * 100 + ["donor2"] * 100
    assert list(pd.read_csv(f"{tables}/batch_effects.csv")) == ["gene", "donor1", "donor2"]
    assert list(projected.columns) == list(weights.columns)
    assert not weights.columns.str.startswith("pattern_").any()
    assert np.corrcoef(projected.to_numpy().ravel(), weights[:100].to_numpy().ravel())[0, 1] > 0.98


def test_four_commands_give_named_patterns_tables_a_report_and_a_projection(samples, tmp_path):
    pytest.importorskip("matplotlib")
    assert run_commands(recipes("sh")[0].replace("-k 10", "-k 3 --seed 0")) == 4
    projected = cg.load("donor3.h5ad")
    check_projection(pd.DataFrame(projected.cell_mean, columns=projected.pattern_names), "tables")
    assert projected.pattern_names[0] in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert main(["tables", "donor3.h5ad", "-o", "donor3_tables"]) == 0
    assert "coverage" in pd.read_csv("donor3_tables/patterns.csv")


@pytest.mark.skipif(not shutil.which("snakemake"), reason="needs Snakemake")
def test_the_workflow_runs(samples, tmp_path):
    (tmp_path / "my sets.gmt").write_text("\t".join(["all", "", *cg.read("donor1").var_names[:40]]))
    settings = {"samples": ["donor1", "donor2"], "project": ["donor3"], "k": 3, "gene_sets": "my sets.gmt"}
    (tmp_path / "settings.json").write_text(json.dumps(settings | {"batch_key": "sample"}))
    arguments = ["--snakefile", ROOT / "examples" / "Snakefile", "--configfile", "settings.json", "--cores", "1"]
    subprocess.run([shutil.which("snakemake"), *arguments], env=ENVIRONMENT, check=True)
    check_projection(pd.read_csv("results/projected/donor3.csv", index_col=0), "results/tables")
    assert len(pd.read_csv("results/tables/gene_sets.csv")) == 3
    assert (tmp_path / "results" / "report.html").is_file()


@pytest.mark.parametrize("output", ["fit.h5ad", "donor3/weights.csv", "weights.png"])
def test_a_projection_harms_no_input(output, samples, fit, tmp_path):
    fit.save("fit.h5ad")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert main(["project", "fit.h5ad", "donor3", "-o", output]) == 2
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_gene_sets_of_other_genes_are_refused_before_the_fit(samples, tmp_path, capsys):
    (tmp_path / "sets.gmt").write_text("T cells\t\tCD3D\tCD3E\n")
    assert main(["factorize", "donor1", "-k", "3", "--gene-sets", "sets.gmt", "-o", "fit.h5ad"]) == 2
    assert "only 0 of the 2 genes" in capsys.readouterr().err
    assert not (tmp_path / "fit.h5ad").exists()


def test_a_repeated_flag_adds_to_a_list():
    arguments = build_parser().parse_args("impute a -o b --genes X Y --seed 1 --genes Z --seed 1".split())  # noqa: SIM905
    assert (arguments.genes, arguments.seed) == (["X", "Y", "Z"], 1)


@pytest.mark.parametrize(
    "words",
    [
        "impute a -o b --batch-key donor --batch-key plate",
        "impute a -o b --replace-observed --no-replace-observed",
        "factorize a -k 3 -o b --n-patterns 4",
        "report a -o b --gene-sets x.gmt --gene-sets y.gmt",
        "tables a -o b -o c",
        "project a b -o c --layer x --layer y",
        "evaluate a --labels x --labels y",
        "simulate -o a --cells 10 --cells 20",
    ],
)
def test_any_other_repeated_flag_is_refused(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert "given twice" in capsys.readouterr().err


def test_a_report_reads_its_data_as_factorize_did(tmp_path, capsys):
    counts, paths = cg.simulate(80, 100, seed=0).X.toarray(), [str(tmp_path / f"{name}.csv") for name in "ab"]
    for path, half in zip(paths, np.split(counts, 2), strict=True):
        pd.DataFrame(half).add_prefix("Zq").rename(index="k{}".format).to_csv(path)
    fit, page = str(tmp_path / "fit.h5ad"), tmp_path / "report.html"
    assert main(["factorize", *paths, "--cells", "rows", "-k", "2", "--seed", "0", "-o", fit]) == 0
    assert main(["report", "--data", paths[0], "--data", paths[1], fit, "--cells", "rows", "-o", str(page)]) == 0
    assert "Residuals" in page.read_text()
    assert main(["report", fit, "--cells", "rows", "-o", str(page)]) == 2
    assert "--data, which is not given" in capsys.readouterr().err
