tilecast_library(simulator USES executable tile_math)
