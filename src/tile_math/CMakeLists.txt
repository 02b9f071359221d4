tilecast_library(tile_math USES isa LINKS hwy::hwy)
