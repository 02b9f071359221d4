tilecast_library(runtime USES simulator)
