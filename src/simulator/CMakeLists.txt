tilecast_library(simulator USES executable kernels)
