# Times the R packages on the features that they share with mptkit, with their default settings.
#
#   Rscript features.R MODEL.eqn COUNTS.csv RESTRICTION
#
# The counts are as `mptkit convert` writes them. It prints JSON: seconds by feature.

arguments <- commandArgs(trailingOnly = TRUE)
eqn <- arguments[1]
branches <- read.table(eqn, skip = 1, col.names = c("tree", "category", "term"), colClasses = "character")
counts <- as.matrix(read.csv(arguments[2])[, unique(branches$category)])
tree <- branches$tree[match(colnames(counts), branches$category)]
pooled <- colSums(counts)
trials <- tapply(counts[1, ], tree, sum)
seconds <- list()

timed <- function(feature, job) {
  sink(nullfile())
  on.exit(sink())
  seconds[[feature]] <<- system.time(value <- suppressWarnings(suppressMessages(job)))[["elapsed"]]
  invisible(value)
}
fit <- function(data, ...) MPTinR::fit.mpt(data, eqn, ..., fit.aggregated = FALSE, show.messages = FALSE)

set.seed(1)
invisible(lapply(c("MPTinR", "TreeBUGS"), loadNamespace))
timed("check", MPTinR::check.mpt(eqn))
timed("fit, printed", capture.output(print(result <- fit(pooled))))
theta <- setNames(result$parameters$estimates, rownames(result$parameters))
timed("each", fit(counts))
timed("bootstrap", fit(MPTinR::gen.data(theta, 1000, eqn, data = pooled), n.optim = 1))
timed("FIA", MPTinR::get.mpt.fia(pooled, eqn))
timed("compare", MPTinR::select.mpt(list(a = fit(pooled, fia = 2e5), b = fit(pooled, list(arguments[3]), fia = 2e5))))
timed("simulate", for (k in 1:10) TreeBUGS::genTraitMPT(nrow(counts), trials, eqn, mean = theta, sigma = 0 * theta + 0.3))
posterior <- timed("hierarchical", TreeBUGS::traitMPT(eqn, counts, n.chains = 2))
timed("its checks", TreeBUGS::PPP(posterior, nCPU = 2))
cat(jsonlite::toJSON(seconds, auto_unbox = TRUE), "\n")
