"""What each writer wrote goes through a real scanpy pipeline."""

import anndata
import numpy as np
import pytest

import cellgaps as cg

scanpy = pytest.importorskip("scanpy")
pytestmark = pytest.mark.filterwarnings("ignore")

WRITERS = {
    "streamed": lambda counts, path: cg.impute_to_file(counts, path, seed=0),
    "saved": lambda counts, path: cg.impute(counts, seed=0).save(path),
    "written": cg.write,
    "simulated": lambda _counts, path: cg.simulate_to_file(path, 120, 150, seed=0),
}
READERS = {
    "a.h5ad": scanpy.read_h5ad,
    "a.zarr": anndata.read_zarr,
    "a.csv": lambda path: scanpy.read_csv(path).T,
    "matrix.mtx.gz": lambda _path: scanpy.read_10x_mtx("."),
}
CASES = [(writer, name) for writer in WRITERS for name in READERS if writer != "simulated" or name == "a.h5ad"]


@pytest.mark.parametrize(("writer", "name"), CASES)
def test_scanpy_works_on_every_output(counts, writer, name):
    WRITERS[writer](counts, name)
    data, expected = READERS[name](name), cg.read(name).X
    for layer in data.layers:
        scanpy.pp.calculate_qc_metrics(data, layer=layer, percent_top=None)
    scanpy.pp.calculate_qc_metrics(data, percent_top=None, inplace=True)
    np.testing.assert_allclose(data.obs["total_counts"], expected.toarray().sum(axis=1), rtol=1e-5)
    data.obs["group"] = ["a", "b"] * 60
    scanpy.pp.log1p(data)
    scanpy.tl.rank_genes_groups(data, "group")
    assert len(data.uns["rank_genes_groups"]["names"]) == 150
