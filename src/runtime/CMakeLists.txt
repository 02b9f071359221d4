tilecast_library(runtime USES simulator host_ops)
