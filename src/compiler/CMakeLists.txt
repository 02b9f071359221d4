tilecast_library(compiler USES graph compute_library executable tile_math)
