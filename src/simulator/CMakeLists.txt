tilecast_library(simulator USES executable host_ops tile_math)
