"""Times `cellgaps.read` beside R's `readRDS` on a Seurat object of 50,000 cells, each in a fresh process.

    python -m benches.timing.reading_rds FOLDER [RSCRIPT]

The R needs SeuratObject. The object is made in FOLDER on the first run, and kept.
"""

import subprocess
import sys
from pathlib import Path

from benches.measure import in_fresh_process
from benches.timing.reading import measure

# It has 20,000 genes, 1,400 counts in each cell, a normalised layer, ten columns of text and two embeddings.
MAKE = """
suppressMessages({library(Matrix); library(SeuratObject)})
set.seed(0)
block <- rsparsematrix(20000, 2000, 0.07, rand.x = function(n) rgeom(n, 0.4) + 1)
counts <- do.call(cbind, rep(list(block), 25))
dimnames(counts) <- list(paste0("gene", 1:20000), paste0("cell", 1:50000))
notes <- as.data.frame(matrix(sample(letters, 5e5, TRUE), 50000), row.names = colnames(counts))
object <- CreateSeuratObject(counts, meta.data = notes)
counts@x <- log1p(1e4 * counts@x / rep(colSums(counts), diff(counts@p)))
object <- SetAssayData(object, assay = "RNA", "data", new.data = counts)
for (width in c(2, 50)) {
  key <- paste0("dims", width, "_")
  values <- matrix(rnorm(50000 * width), 50000, dimnames = list(colnames(counts), paste0(key, 1:width)))
  object[[paste0("dims", width)]] <- CreateDimReducObject(values, key = key, assay = "RNA")
}
saveRDS(object, commandArgs(TRUE))
"""
READ = 'cat(system.time(readRDS(commandArgs(TRUE)))[["elapsed"]])'


def main(folder: str, rscript: str = "Rscript") -> None:
    path = Path(folder, "seurat.rds")

    def run(code: str) -> str:
        return subprocess.run([rscript, "-", path], input=code, check=True, stdout=subprocess.PIPE, text=True).stdout

    if not path.exists():
        run(MAKE)
    seconds, peak, _ = in_fresh_process(measure, "cellgaps.read", path)
    peer = float(run(READ))
    print(f"cellgaps.read {seconds:.1f} s, peak {peak:,.0f} MB; readRDS {peer:.1f} s; {seconds / peer:.2f} of its time")


if __name__ == "__main__":
    main(*sys.argv[1:])
