tilecast_library(profiler USES simulator host_ops)
