tilecast_library(profiler USES simulator)
