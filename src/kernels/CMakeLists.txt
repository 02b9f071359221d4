tilecast_library(kernels USES isa LINKS hwy::hwy)
