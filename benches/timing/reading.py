"""Times `cellgaps.read` beside pandas and scanpy, each in a fresh process.

    python -m benches.timing.reading FOLDER [CASE ...]

The inputs are made in FOLDER on the first run (1.1 GB), and kept. `--make` makes them without timing anything.
"""

import argparse
import importlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benches.measure import in_fresh_process, measured


class Case(NamedTuple):
    file: str
    n_cells: int
    peer: str
    """The function that users would otherwise call."""


N_GENES = 20_000
DENSITY = 0.07
CASES = {
    "csv": Case("large.csv", 20_000, "pandas.read_csv"),
    "csv-tenth": Case("tenth.csv", 2_000, "pandas.read_csv"),
    "csv-gz": Case("tenth.csv.gz", 2_000, "pandas.read_csv"),
    "10x": Case("10x/matrix.mtx.gz", 20_000, "scanpy.read_10x_mtx"),
    "10x-tenth": Case("10x-tenth/matrix.mtx.gz", 2_000, "scanpy.read_10x_mtx"),
}


def make(path: Path, n_cells: int) -> None:
    import anndata
    import numpy as np
    import scipy.sparse as sp

    import cellgaps

    rng = np.random.default_rng(0)
    counts = partial(rng.geometric, 0.4)
    blocks = [sp.random_array((500, N_GENES), density=DENSITY, rng=rng, data_sampler=counts) for _ in range(4)]
    data = anndata.AnnData(sp.vstack(blocks * (n_cells // 2000), "csr", np.float32))
    data.obs_names, data.var_names = "cell" + data.obs_names, "gene" + data.var_names
    path.parent.mkdir(parents=True, exist_ok=True)
    cellgaps.write(data, path)


def measure(reader: str, path: Path) -> tuple[float, float, float]:
    """Seconds without the imports, the process's peak MB, and the MB of a sparse result."""
    module, name = reader.split(".")
    read = getattr(importlib.import_module(module), name)
    with measured() as cost:
        result = read(path, index_col=0) if module == "pandas" else read(path)
    size = 0 if module == "pandas" else result.X.data.nbytes + result.X.indices.nbytes + result.X.indptr.nbytes
    return cost.seconds, cost.peak_mb, size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--make", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        case = CASES[name]
        path = arguments.folder / case.file
        if not path.exists():
            in_fresh_process(make, path, case.n_cells)
        if arguments.make:
            continue
        source = path.parent if ".mtx" in path.name else path
        seconds, peak, size = in_fresh_process(measure, "cellgaps.read", source)
        peer_seconds, peer_peak, _ = in_fresh_process(measure, case.peer, source)
        print(
            f"{name}: {seconds:.2f} s, peak {peak:,.0f} MB for a matrix of {size:,.0f} MB;"
            f" {case.peer} {peer_seconds:.2f} s, peak {peer_peak:,.0f} MB; {peer_seconds / seconds:.1f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
