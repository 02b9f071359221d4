tilecast_library(graph USES support)
