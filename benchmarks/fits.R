# Times one pooled fit in MPTinR, printed, with default settings.
#
#   Rscript fits.R MODEL.eqn COUNTS.csv [RESTRICTION ...]
#
# The files are as `mptkit convert` writes them. It prints JSON: the median seconds of 21 runs, and G².

arguments <- commandArgs(trailingOnly = TRUE)
eqn <- arguments[1]
restrictions <- if (length(arguments) > 2) as.list(arguments[-(1:2)])
branches <- read.table(eqn, skip = 1, col.names = c("tree", "category", "term"), colClasses = "character")
# MPTinR takes the counts in the order of the sorted trees and categories.
categories <- unique(branches$category[order(branches$tree, branches$category)])
pooled <- colSums(read.csv(arguments[2])[, categories])

fit <- function() MPTinR::fit.mpt(pooled, eqn, restrictions, show.messages = FALSE)
set.seed(1)
seconds <- replicate(21, system.time(suppressWarnings(capture.output(print(fit()))))[["elapsed"]])
cat(jsonlite::toJSON(list(seconds = median(seconds), g2 = fit()$goodness.of.fit$G.Squared), auto_unbox = TRUE), "\n")
