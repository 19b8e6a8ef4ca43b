# Times one run of an installed R CoGAPS, for cogaps_vs_r.py.
#   Rscript r_cogaps.R MATRIX.mtx PATTERNS ITERATIONS THREADS dense|sparse OUTPUT_FOLDER
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(CoGAPS))
build <- buildReport()
if (!grepl("AVX", build) || !grepl("Compiled with OpenMP", build)) stop("not a fair peer without AVX and OpenMP:\n", build)

data <- as.matrix(Matrix::readMM(arguments[1]))
iterations <- as.integer(arguments[3])
seconds <- system.time(fit <- CoGAPS(
  data, nPatterns = as.integer(arguments[2]), nIterations = iterations, nThreads = as.integer(arguments[4]),
  sparseOptimization = arguments[5] == "sparse", seed = 1, messages = FALSE, outputFrequency = max(iterations %/% 10, 1)
))[["elapsed"]]

save_table <- function(x, name) write.table(x, file.path(arguments[6], name), row.names = FALSE, col.names = FALSE)
save_table(fit@featureLoadings, "genes")
save_table(fit@sampleFactors, "cells")
peak_kb <- as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE)))
save_table(c(seconds, peak_kb * 1024 / 1e6, tail(fit@metadata$atomsA, 1) + tail(fit@metadata$atomsP, 1)), "summary")
