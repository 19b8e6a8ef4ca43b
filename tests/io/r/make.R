# Makes the objects in this folder from simulated counts. Run it here twice: with an R that has SeuratObject 4 and
# SingleCellExperiment, and with one that has Seurat 5.
library(Matrix)
library(SeuratObject)
set.seed(1)
names <- list(c("ACTB", "CD3E", "RPL10", paste0("Gn", 4:40)), paste0("k", 1:30))
dense <- matrix(rpois(40 * 30, rgamma(40, 2)), 40, dimnames = names)
counts <- as(dense * 1, "CsparseMatrix")
cells <- data.frame(
  row.names = names[[2]], donor = factor(rep(c("z", "a"), 15), c("z", "a")), age = c(NA, 2:30),
  note = c("\u03b3\u03b4 T", NA, rep("B", 28)), kept = c(TRUE, NA, rep(FALSE, 28)),
  plate = as.character(c(NA, 2:30)), day = as.Date("2020-03-01")
)
umap <- matrix(1:60 / 4, 30, dimnames = list(names[[2]], c("UMAP_1", "UMAP_2")))
write.csv(dense, "counts.csv")

analysed <- function(object) {
  object[["umap"]] <- CreateDimReducObject(umap, key = "UMAP_", assay = "RNA")
  object[["ADT"]] <- CreateAssayObject(counts[4:6, ] * 2)
  DefaultAssay(object) <- "ADT"
  Idents(object) <- "donor"
  # Real objects carry compiled functions, environments, raw bytes and code.
  object@misc <- list(mean, compiler::cmpfun(function(x) for (i in x) print(i)), new.env(), as.raw(1:3),
                      quote(stop("this must never run")))
  object
}

if (packageVersion("SeuratObject") < "5") {
  object <- CreateSeuratObject(counts, meta.data = cells)
  saveRDS(analysed(SetAssayData(object, "data", log1p(counts))), "seurat4.rds")
  experiment <- SingleCellExperiment::SingleCellExperiment(
    list(logcounts = log1p(counts), counts = dense), colData = cells, rowData = data.frame(length = 1:40),
    reducedDims = list(UMAP = umap)
  )
  saveRDS(experiment, "experiment.rds")
  saveRDS(counts, "dgCMatrix.rds", compress = "xz")
  saveRDS(as(t(counts), "TsparseMatrix"), "transposed.rds", version = 2)
  saveRDS(dense, "matrix.rds", compress = "bzip2")
  saveRDS(as.data.frame(dense), "frame.rds")
  title <- "an experiment"
  save(title, counts, file = "workspace.RData")
  saveRDS(list(first = counts, second = counts), "list.rds")
  SummarizedExperiment::assay(experiment, "counts") <- DelayedArray::DelayedArray(dense) * 2
  saveRDS(experiment, "delayed.rds")
} else {
  library(Seurat)
  object <- CreateSeuratObject(counts, meta.data = cells)
  whole <- FindVariableFeatures(NormalizeData(object), nfeatures = 20)
  whole <- FindNeighbors(RunPCA(ScaleData(whole), npcs = 3), dims = 1:3, k.param = 5)
  saveRDS(analysed(whole), "seurat5.rds")
  object[["RNA"]] <- split(object[["RNA"]], f = object$donor)
  saveRDS(analysed(NormalizeData(object)), "split.rds")
  saveRDS(merge(CreateSeuratObject(counts[1:35, 1:10]), CreateSeuratObject(counts[40:3, 11:30])), "merged.rds")
}
