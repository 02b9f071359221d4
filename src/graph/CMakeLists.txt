tilecast_library(graph USES support host_ops)
